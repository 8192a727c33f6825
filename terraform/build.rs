fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=protocol");
    let descriptors = protox::compile(["provider.proto", "plugin.proto"], ["protocol"])?;
    Ok(tonic_prost_build::configure().build_client(false).compile_fds(descriptors)?)
}
