//! Generates the messages, their JSON form and the gRPC stubs from `proto/`, without protoc.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let descriptors = protox::compile(["schedpolicy/v1/policy.proto"], ["proto"])?;
    let encoded = descriptors.encode_to_vec();
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), &encoded)?;

    let stubs = env::var_os("CARGO_FEATURE_GRPC").is_some();
    tonic_prost_build::configure()
        .build_client(stubs)
        .build_server(stubs)
        .build_transport(false)
        .compile_well_known_types(true)
        .disable_comments([".google"])
        .btree_map(".")
        .compile_fds(descriptors.clone())?;
    if stubs {
        fs::create_dir_all(out_dir.join("encoded"))?;
        tonic_prost_build::configure()
            .build_client(false)
            .build_transport(false)
            .extern_path(".schedpolicy.v1", "crate::encoded")
            .codec_path("crate::encoded::Codec")
            .out_dir(out_dir.join("encoded"))
            .compile_fds(descriptors)?;
    }

    pbjson_build::Builder::new()
        .register_descriptors(&encoded)?
        .btree_map(["."])
        .exclude([".schedpolicy.v1.Resources", ".schedpolicy.v1.ResourceCaps"])
        .build(&[".schedpolicy"])?;
    let generated = out_dir.join("schedpolicy.v1.serde.rs");
    fs::write(&generated, read_as_proto3(&fs::read_to_string(&generated)?))?;
    Ok(())
}

/// pbjson has no hook for how a value is read, so its two calls for that are pointed at `json.rs`. A
/// test there tries every field of the contract.
fn read_as_proto3(code: &str) -> String {
    code.replace("map_.next_value", "crate::json::NullIsDefault(&mut map_).next_value")
        .replace("::pbjson::private::NumberDeserialize", "crate::json::Integer")
}
