//! What the `Store` and `Queue` traits promise, method by method.

pub mod backups;
pub mod documents;
pub mod lists;
pub mod publishing;
pub mod queues;
pub mod repairs;
