//! Keeps the library mapped after `dlclose`, since its threads never end.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
