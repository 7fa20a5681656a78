//! Compiles the formats' `place` functions and the numberings into the crate, so that the code which packs a matrix also
//! counts its fill.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let mut packers = Vec::new();
    for entry in fs::read_dir("src/format")? {
        let entry = entry?;
        let packer = entry.path().join("packer.c");
        if packer.exists() {
            packers.push((entry.file_name().display().to_string(), packer));
        }
    }
    packers.sort();

    let mut source = "#include <stdint.h>\n#include <stdlib.h>\n#include <string.h>\n".to_owned();
    source += &watch_and_read("../../kernels/support/helper.h")?;
    source += &watch_and_read("../../kernels/formats/place.c")?;
    source += &watch_and_read("../../kernels/formats/numbering.c")?;
    let mut table = String::new();
    for (name, packer) in &packers {
        source += &fs::read_to_string(packer)?;
        table += &format!("{{\"{name}\", ft_{name}_place}}, ");
    }
    source +=
        &format!("static const struct {{ const char *name; ft_place *place; }} ft_named_formats[] = {{{table}}};\n");
    source += &fs::read_to_string("src/format/count.c")?;
    // The whole folder is watched, so that a new format is found.
    println!("cargo::rerun-if-changed=src/format");

    let path = PathBuf::from(env::var("OUT_DIR")?).join("count.c");
    fs::write(&path, source)?;
    cc::Build::new().file(path).opt_level(3).try_compile("foretune_formats")?;
    Ok(())
}

fn watch_and_read(path: impl AsRef<Path>) -> std::io::Result<String> {
    println!("cargo::rerun-if-changed={}", path.as_ref().display());
    fs::read_to_string(path)
}
