//! One variant's file: the source with its values fixed, its names kept from the other variants', and a way to call it.

use std::collections::BTreeSet;

use foretune_core::{Recipe, Settings};

use super::Dispatcher;
use crate::arguments::Argument;
use crate::text::{folder_of, is_identifier};

/// The lines that keep a C variant's global names from those of the other variants.
pub(super) fn renaming(variant: &str, symbols: &[String]) -> String {
    let identifiers = symbols.iter().filter(|symbol| is_identifier(symbol));
    identifiers.map(|symbol| format!("#define {symbol} {variant}_{symbol}\n")).collect()
}

impl Dispatcher<'_> {
    /// The text of a C variant and how it is compiled, from which its [`super::GlobalSymbols`] can be had.
    pub fn c_source(&self, settings: &Settings) -> Option<(String, Recipe)> {
        let function = &self.program.function;
        (!self.is_cuda()).then(|| (function.text(settings, &Ok(None), ""), function.recipe(settings)))
    }

    pub(super) fn variant_signature(&self, name: &str) -> String {
        match self.is_cuda() {
            true => format!(
                "cudaError_t {name}(void **ft_arguments, const unsigned *ft_launch, const void **ft_constants, const size_t *ft_bytes, cudaStream_t ft_stream)"
            ),
            false => format!("const char *{name}(void *const *ft_arguments)"),
        }
    }

    /// The text with C++ linkage for `extern "C"`, under which CUDA variants would clash despite their namespaces.
    pub(super) fn unlinked(&self, text: &str) -> String {
        if self.is_cuda() { text.replace("extern \"C\"", "extern \"C++\"") } else { text.to_owned() }
    }

    pub(super) fn variant(&self, name: &str, settings: &Settings, symbols: &[String]) -> String {
        let function = &self.program.function;
        if !self.is_cuda() {
            let (wrapper, _) = function.wrapper(&self.program.arguments, name);
            return renaming(name, symbols) + &function.text(settings, &Ok(None), "") + &wrapper;
        }
        // Only for its macros. Those that the source uses are the same at every size.
        let launch = function.launch(settings, &self.kernel.space).or(Ok(None));
        let entry = format!("{name}_code::{}", function.entry(settings));
        let copy = |(place, own): (usize, &Argument)| {
            let copied = format!("{name}_code::{}, ft_constants[{place}], ft_bytes[{place}]", own.name);
            format!(
                "    if (!ft_error) ft_error = cudaMemcpyToSymbolAsync({copied}, 0, cudaMemcpyDeviceToDevice, ft_stream);\n"
            )
        };
        format!(
            "#include <cuda_runtime.h>
{includes}
{text}}}

{signature} {{
    (void)ft_constants, (void)ft_bytes;
    cudaError_t ft_error = cudaSuccess;
    auto *ft_kernel = {entry};
{copies}    /* More than 48 KiB must be asked for. */
    if (!ft_error && ft_launch[6]) ft_error = cudaFuncSetAttribute(ft_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, (int)ft_launch[6]);
    dim3 ft_block(ft_launch[0], ft_launch[1], ft_launch[2]), ft_grid(ft_launch[3], ft_launch[4], ft_launch[5]);
    if (ft_error || !ft_launch[3] || !ft_launch[4] || !ft_launch[5]) return ft_error;
    return cudaLaunchKernel(ft_kernel, ft_grid, ft_block, ft_arguments, ft_launch[6], ft_stream);
}}
",
            includes = self.library_includes(),
            text = self.unlinked(&function.text(settings, &launch, &format!("namespace {name}_code {{\n"))),
            signature = self.variant_signature(name),
            copies = self.constants().enumerate().map(copy).collect::<String>(),
        )
    }

    /// Libraries' headers must come first outside the namespace, where their guards then keep them.
    fn library_includes(&self) -> String {
        let source = &self.program.function.source;
        let folder = folder_of(&source.path);
        let own = source.headers.iter().filter(|header| header.path.starts_with(folder)).map(|header| &header.text);
        let lines = own.chain([&source.text]).flat_map(|text| text.lines());
        let named = lines.filter_map(|line| {
            let operand = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?.trim_start();
            operand.strip_prefix(['<', '"'])?.split(['>', '"']).next()
        });
        let mut seen = BTreeSet::new();
        let foreign = named.filter(|name| !folder.join(name).exists() && seen.insert(*name));
        foreign.map(|name| format!("#if __has_include(<{name}>)\n#include <{name}>\n#endif\n")).collect()
    }
}
