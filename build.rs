//! Compiles the CUDA kernels into the binary. Without a working nvcc, the build is for the CPU alone.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Compute capabilities that get machine code, if nvcc supports them. Later GPUs compile the PTX of the first.
const DEFAULT_ARCHITECTURES: &str = "80,86,89,90,100,120";

fn main() {
    println!("cargo::rerun-if-changed=kernels");
    for variable in ["NVCC", "CUDA_HOME", "CUDA_PATH", "LSOLVE_REQUIRE_CUDA", "LSOLVE_CUDA_ARCHITECTURES"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    let image = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("kernels.fatbin");
    if let Err(cause) = compile_kernels(&image) {
        assert!(env::var_os("LSOLVE_REQUIRE_CUDA").is_none(), "LSOLVE_REQUIRE_CUDA is set, but {cause}");
        for line in format!("this build runs on the CPU only, because {cause}").lines() {
            println!("cargo::warning={line}");
        }
        std::fs::write(image, []).expect("OUT_DIR is writable");
    }
}

fn compile_kernels(image: &Path) -> Result<(), String> {
    let nvcc = find_nvcc().ok_or("nvcc was not found (set NVCC to its path)")?;
    let supported = run_command(Command::new(&nvcc).arg("--list-gpu-code"))?;
    let requested = env::var("LSOLVE_CUDA_ARCHITECTURES").unwrap_or(DEFAULT_ARCHITECTURES.into());
    let is_supported =
        |architecture: &&str| supported.lines().any(|line| line == format!("sm_{architecture}"));
    let architectures: Vec<_> = requested.split(',').map(str::trim).filter(is_supported).collect();
    let first = architectures
        .first()
        .ok_or_else(|| format!("{} supports none of the architectures {requested}", nvcc.display()))?;

    let mut command = Command::new(&nvcc);
    // Without contraction, the feature extraction rounds exactly as the CPU's does.
    command.args(["--fatbin", "-O3", "-std=c++17", "--fmad=false", "-lineinfo", "--threads=0"]);
    command.arg("-Xfatbin=-compress-all");
    command.args(architectures.iter().map(|sm| format!("-gencode=arch=compute_{sm},code=sm_{sm}")));
    command.arg(format!("-gencode=arch=compute_{first},code=compute_{first}"));
    run_command(command.args(["kernels/all.cu", "-o"]).arg(image)).map(drop)
}

/// Returns the command's stdout, or an error with its stderr.
fn run_command(command: &mut Command) -> Result<String, String> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|cause| format!("{program} cannot be run: {cause}"))?;
    if !output.status.success() {
        return Err(format!("{program} failed:\n{}", String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn find_nvcc() -> Option<PathBuf> {
    let homes = ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(env::var_os)
        .map(|home| PathBuf::from(home).join("bin"));
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = homes.chain(env::split_paths(&path)).chain(["/usr/local/cuda/bin".into()]);
    let mut candidates =
        directories.map(|directory| directory.join(format!("nvcc{}", env::consts::EXE_SUFFIX)));
    env::var_os("NVCC").map(PathBuf::from).or_else(|| candidates.find(|candidate| candidate.is_file()))
}
