fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=drover");
    let descriptors = protox::compile(["drover/v1/agent.proto", "drover/v1/admin.proto"], ["."])?;
    println!("cargo::rerun-if-changed=autoscaler");
    let autoscaler = protox::compile(["autoscaler/externalgrpc.proto"], ["."])?;
    let folder = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    // Two encoded messages in a row read as one that has the fields of both.
    let encoded = [&descriptors, &autoscaler].map(protox::prost::Message::encode_to_vec);
    std::fs::write(folder.join("descriptors.bin"), encoded.concat())?;
    tonic_prost_build::configure()
        .codec_path("crate::codec::Codec")
        .type_attribute(
            ".",
            "#[derive(serde::Serialize, serde::Deserialize)] #[serde(rename_all = \"camelCase\")]",
        )
        .message_attribute(".", "#[serde(default)]")
        .compile_fds(descriptors)?;
    tonic_prost_build::configure().build_client(false).compile_fds(autoscaler)?;
    Ok(())
}
