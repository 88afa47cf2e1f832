fn main() {
    // `belay demo` carries this folder inside the binary.
    println!("cargo::rerun-if-changed=examples/repo");
}
