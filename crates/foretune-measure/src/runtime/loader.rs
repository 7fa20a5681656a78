//! The boundary with compiled C: loading functions, calling them, and owning what `prepare` returns.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::time::Instant;

use foretune_core::{Failure, FailureKind};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::clock::elapsed_ms;
use super::failure::unbound_argument;
use crate::protocol::Symbol;

/// The message that the packers and the reference return when an allocation fails.
const OUT_OF_MEMORY: &str = "out of memory";
/// The dynamic loader's messages for a lack of memory and for a file that has left the cache. Neither is the
/// candidate's fault.
const MACHINE_FAULT_MESSAGES: [&str; 3] =
    ["failed to map segment", "Cannot allocate memory", "cannot open shared object"];

/// The addresses of buffers and scalars, by name.
pub type Bindings = BTreeMap<String, *mut c_void>;
/// The type of every compiled entry point. It takes an array of argument addresses, and returns NULL or an error
/// message.
type EntryPoint = unsafe extern "C" fn(*const *mut c_void) -> *const c_char;

/// A loaded C function with its argument addresses. Its creator must keep the arguments alive for as long as it exists.
pub struct BoundFunction {
    entry: EntryPoint,
    arguments: Vec<*mut c_void>,
    library: Library,
}

/// How long a shared library stays loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Residency {
    /// The library is unloaded with its function, since a long run loads thousands of candidates.
    Transient,
    /// The library is never unloaded.
    Permanent,
}

impl BoundFunction {
    /// Loads a function. Its arguments are those that the symbol names, looked up in `bindings`, and then `trailing`.
    pub fn new(
        symbol: &Symbol,
        bindings: &Bindings,
        trailing: &[*mut c_void],
        residency: Residency,
    ) -> Result<Self, Failure> {
        let named =
            symbol.arguments.iter().map(|name| bindings.get(name).copied().ok_or_else(|| unbound_argument(name)));
        let arguments = named.chain(trailing.iter().copied().map(Ok)).collect::<Result<_, _>>()?;
        let flags = RTLD_NOW | RTLD_LOCAL | if residency == Residency::Permanent { libc::RTLD_NODELETE } else { 0 };
        // SAFETY: the worker exists to run untrusted code, and its parent survives whatever that code does. Every
        // `CFunction` has an entry point of this type, and the library stays loaded for as long as the pointer is kept.
        let loaded = unsafe {
            Library::open(Some(&symbol.library), flags)
                .and_then(|library| Ok((*library.get::<EntryPoint>(symbol.entry.as_str())?, library)))
        };
        let (entry, library) = loaded.map_err(|error| {
            let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            let is_machine_fault = MACHINE_FAULT_MESSAGES.iter().any(|message| cause.contains(message));
            let kind = if is_machine_fault { FailureKind::Disturbed } else { FailureKind::RuntimeError };
            kind.because(format!("cannot load {}: {cause}", symbol.library.display()))
        })?;
        keep_openmp_loaded();
        Ok(Self { entry, arguments, library })
    }

    /// Runs `work`, and then restores OpenMP's thread count and schedule. A kernel that changed them would otherwise
    /// affect every later candidate.
    pub fn preserving_openmp_settings<T>(&self, work: impl FnOnce() -> T) -> T {
        type Getter = unsafe extern "C" fn() -> c_int;
        type Setter = unsafe extern "C" fn(c_int);
        type ScheduleGetter = unsafe extern "C" fn(*mut c_int, *mut c_int);
        type ScheduleSetter = unsafe extern "C" fn(c_int, c_int);
        // SAFETY: these are the functions' types in the OpenMP specification, and their runtime stays loaded.
        unsafe {
            let save = |getter: &str, setter: &str| {
                Some((self.library.get::<Getter>(getter).ok()?(), self.library.get::<Setter>(setter).ok()?))
            };
            let saved =
                [save("omp_get_max_threads", "omp_set_num_threads"), save("omp_get_dynamic", "omp_set_dynamic")];
            let mut schedule_kind = 0;
            let mut chunk_size = 0;
            if let Ok(get_schedule) = self.library.get::<ScheduleGetter>("omp_get_schedule") {
                get_schedule(&mut schedule_kind, &mut chunk_size);
            }
            let result = work();
            saved.into_iter().flatten().for_each(|(value, set)| set(value));
            if let Ok(set_schedule) = self.library.get::<ScheduleSetter>("omp_set_schedule") {
                set_schedule(schedule_kind, chunk_size);
            }
            result
        }
    }

    pub fn call(&self) -> Result<(), Failure> {
        // SAFETY: the arguments are those that the function asked for, and outlive the call. It returns NULL or a
        // string that lives as long as its library.
        unsafe {
            match (self.entry)(self.arguments.as_ptr()) {
                error if error.is_null() => Ok(()),
                error => Err(match CStr::from_ptr(error).to_string_lossy() {
                    message if message == OUT_OF_MEMORY => {
                        FailureKind::Disturbed.because("there is not enough free memory")
                    }
                    message => FailureKind::RuntimeError.because(message),
                }),
            }
        }
    }
}

/// Pins the OpenMP library in memory. Its threads outlive the kernel that loaded it, and would crash if it were
/// unloaded with that kernel.
fn keep_openmp_loaded() {
    for library_name in ["libgomp.so.1", "libomp.so.5", "libomp.so"] {
        // SAFETY: this loads nothing, and only marks a library that is there already.
        _ = unsafe { Library::open(Some(library_name), RTLD_NOW | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}

/// The capacity of [`RawPacked`], which must be at least that of its C definition. Exports of earlier releases
/// define a smaller one, and fill only the beginning.
const MAX_PACKED_ITEMS: usize = 512;
/// The room for a name that a `prepare` stage puts together, which must also equal that of the C definition.
const NAME_BYTES: usize = 32;

/// The layout of `ft_packed` in `kernels/formats/packed.c`.
#[repr(C)]
struct RawPacked {
    count: i64,
    items: [RawItem; MAX_PACKED_ITEMS],
    names: [[c_char; NAME_BYTES]; MAX_PACKED_ITEMS],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct RawItem {
    name: *const c_char,
    data: *mut c_void,
    bytes: i64,
}

/// One allocation of a `prepare` stage.
struct Allocation {
    data: *mut c_void,
    bytes: usize,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the memory came from the C allocator, and has no other owner.
        unsafe { libc::free(self.data) }
    }
}

/// The buffers and scalars that a `prepare` stage returned, by name.
#[derive(Default)]
pub struct Packed(BTreeMap<String, Allocation>);

impl Packed {
    /// Runs a `prepare` stage, and returns its results with the milliseconds that it took.
    pub fn prepare(symbol: &Symbol, options: &[i64], bindings: &Bindings) -> Result<(Self, f64), Failure> {
        let empty = RawItem { name: std::ptr::null(), data: std::ptr::null_mut(), bytes: 0 };
        let mut raw =
            RawPacked { count: 0, items: [empty; MAX_PACKED_ITEMS], names: [[0; NAME_BYTES]; MAX_PACKED_ITEMS] };
        let trailing = [options.as_ptr().cast_mut().cast(), (&raw mut raw).cast()];
        let function = BoundFunction::new(symbol, bindings, &trailing, Residency::Permanent)?;
        let started = Instant::now();
        function
            .call()
            .map_err(|failure| if failure.is_disturbance() { failure } else { Failure::refusal(&failure.message) })?;
        let prepare_ms = elapsed_ms(started);
        let take_ownership = |item: &RawItem| {
            // SAFETY: `prepare` names each item with a string in `raw`, or in a library that stays loaded.
            let name = unsafe { CStr::from_ptr(item.name) }.to_string_lossy().into_owned();
            (name, Allocation { data: item.data, bytes: item.bytes as usize })
        };
        Ok((Self(raw.items.iter().take(raw.count as usize).map(take_ownership).collect()), prepare_ms))
    }

    /// Frees every item that is not named in `wanted`.
    pub fn retain(&mut self, wanted: &[String]) {
        self.0.retain(|name, _| wanted.contains(name));
    }

    pub fn bindings(&self) -> impl Iterator<Item = (String, *mut c_void)> {
        self.0.iter().map(|(name, allocation)| (name.clone(), allocation.data))
    }

    pub fn bytes(&self, name: &str) -> Option<&[u8]> {
        let allocation = self.0.get(name)?;
        // SAFETY: `prepare` allocated and initialised this number of bytes, and they live as long as `self`.
        Some(unsafe { std::slice::from_raw_parts(allocation.data.cast(), allocation.bytes) })
    }

    /// Returns the value of every item that has the size of an `i64`.
    pub fn scalars(&self) -> impl Iterator<Item = (String, i64)> {
        self.0.keys().filter_map(|name| Some((name.clone(), i64::from_ne_bytes(self.bytes(name)?.try_into().ok()?))))
    }
}
