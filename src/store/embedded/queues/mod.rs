//! The pending and dead queues: packed rows in sled, under the changes since the last checkpoint.
//!
//! A delivery that ends between two checkpoints never reaches sled.

mod backlog;
mod batch;
pub mod entry;
mod lane;
mod lanes;
mod reading;
mod rows;

pub use self::backlog::{Backlog, Counts};

pub use self::batch::Batch;
pub use self::rows::{LaneId, RowKey, Rows};
