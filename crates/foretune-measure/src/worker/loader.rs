//! The boundary with compiled C: loading functions, calling them, and owning what `prepare` returns.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};

use foretune_core::{Failure, FailureKind};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use crate::protocol::Symbol;

/// The addresses of buffers and scalars, by name.
pub(super) type Bindings = BTreeMap<String, *mut c_void>;
type Entry = unsafe extern "C" fn(*const *mut c_void) -> *const c_char;

/// A loaded function with its arguments. Whoever makes one keeps what they point to alive for as long.
pub(super) struct Call {
    entry: Entry,
    arguments: Vec<*mut c_void>,
    _library: Library,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    /// Unloaded after use, since a long run loads thousands.
    Brief,
    /// Never unloaded. That keeps the OpenMP runtime, whose threads outlive any one library, in place too.
    Resident,
}

impl Call {
    pub fn new(
        symbol: &Symbol,
        bindings: &Bindings,
        unnamed: &[*mut c_void],
        lifetime: Lifetime,
    ) -> Result<Self, Failure> {
        let unbound = |name| FailureKind::RuntimeError.because(format!("nothing provides the argument `{name}`"));
        let named = symbol.arguments.iter().map(|name| bindings.get(name).copied().ok_or_else(|| unbound(name)));
        let arguments = named.chain(unnamed.iter().copied().map(Ok)).collect::<Result<_, _>>()?;
        let flags = RTLD_NOW | RTLD_LOCAL | if lifetime == Lifetime::Resident { libc::RTLD_NODELETE } else { 0 };
        // SAFETY: running such code is what this process is for; its parent survives whatever the code does.
        // Every `CFunction` has an entry point of this type, and the library stays loaded beside the pointer.
        let loaded = unsafe {
            Library::open(Some(&symbol.library), flags)
                .and_then(|library| Ok((*library.get::<Entry>(symbol.entry.as_str())?, library)))
        };
        let (entry, _library) = loaded.map_err(|error| {
            let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            FailureKind::RuntimeError.because(format!("cannot load {}: {cause}", symbol.library.display()))
        })?;
        Ok(Self { entry, arguments, _library })
    }

    pub fn run(&self) -> Result<(), Failure> {
        // SAFETY: the arguments are those that the function asked for, and outlive the call. It returns NULL or a
        // string that lives as long as its library.
        unsafe {
            match (self.entry)(self.arguments.as_ptr()) {
                refusal if refusal.is_null() => Ok(()),
                refusal => Err(FailureKind::RuntimeError.because(CStr::from_ptr(refusal).to_string_lossy())),
            }
        }
    }
}

/// `ft_packed` in `kernels/formats/pack.c`.
#[repr(C)]
struct RawPacked {
    count: i64,
    items: [RawItem; 16],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct RawItem {
    name: *const c_char,
    data: *mut c_void,
    bytes: i64,
}

/// The allocations of a `prepare` stage that a body uses.
#[derive(Default)]
pub(super) struct Packed(Bindings);

impl Packed {
    /// Runs `prepare`, and frees at once whatever is not `wanted`.
    pub fn prepare(symbol: &Symbol, options: &[i64], bindings: &Bindings, wanted: &[String]) -> Result<Self, Failure> {
        let empty = RawItem { name: std::ptr::null(), data: std::ptr::null_mut(), bytes: 0 };
        let mut raw = RawPacked { count: 0, items: [empty; 16] };
        let unnamed = [options.as_ptr().cast_mut().cast(), (&raw mut raw).cast()];
        Call::new(symbol, bindings, &unnamed, Lifetime::Resident)?
            .run()
            .map_err(|failure| failure.kind.because(format!("prepare refused the input: {}", failure.message)))?;
        let (mut kept, mut unused) = (Self::default(), Self::default());
        for item in raw.items.iter().take(raw.count as usize) {
            // SAFETY: `prepare` names each item with a string literal, in a library that stays loaded.
            let name = unsafe { CStr::from_ptr(item.name) }.to_string_lossy().into_owned();
            if wanted.contains(&name) { &mut kept } else { &mut unused }.0.insert(name, item.data);
        }
        Ok(kept)
    }

    pub fn bindings(&self) -> &Bindings {
        &self.0
    }
}

impl Drop for Packed {
    fn drop(&mut self) {
        // SAFETY: each came from the C allocator, and has no other owner.
        self.0.values().for_each(|data| unsafe { libc::free(*data) });
    }
}
