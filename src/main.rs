//! The `hookloft` program.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // By default freed pages stay for seconds, which under load adds half to the resident size.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 50);
    hookloft::cli::run()
}
