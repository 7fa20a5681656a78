//! The boundary with compiled C: loading functions, calling them, and owning what `prepare` returns.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::time::Instant;

use foretune_core::{Failure, FailureKind};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::operands::unbound;
use super::stopwatch::milliseconds;
use crate::protocol::Symbol;

/// What the packers and the reference return where an allocation fails.
const OUT_OF_MEMORY: &str = "out of memory";
/// What the dynamic loader says where memory is short, or a file has gone from the cache.
const UNLOADABLE: [&str; 3] = ["failed to map segment", "Cannot allocate memory", "cannot open shared object"];

/// The addresses of buffers and scalars, by name.
pub(super) type Bindings = BTreeMap<String, *mut c_void>;
type Entry = unsafe extern "C" fn(*const *mut c_void) -> *const c_char;

/// A loaded function with its arguments. Whoever makes one keeps what they point to alive for as long.
pub(super) struct Call {
    entry: Entry,
    arguments: Vec<*mut c_void>,
    library: Library,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    /// Unloaded after use, since a long run loads thousands.
    Brief,
    /// Never unloaded.
    Resident,
}

impl Call {
    pub fn new(
        symbol: &Symbol,
        bindings: &Bindings,
        unnamed: &[*mut c_void],
        lifetime: Lifetime,
    ) -> Result<Self, Failure> {
        let named = symbol.arguments.iter().map(|name| bindings.get(name).copied().ok_or_else(|| unbound(name)));
        let arguments = named.chain(unnamed.iter().copied().map(Ok)).collect::<Result<_, _>>()?;
        let flags = RTLD_NOW | RTLD_LOCAL | if lifetime == Lifetime::Resident { libc::RTLD_NODELETE } else { 0 };
        // SAFETY: running such code is what this process is for; its parent survives whatever the code does.
        // Every `CFunction` has an entry point of this type, and the library stays loaded beside the pointer.
        let loaded = unsafe {
            Library::open(Some(&symbol.library), flags)
                .and_then(|library| Ok((*library.get::<Entry>(symbol.entry.as_str())?, library)))
        };
        let (entry, library) = loaded.map_err(|error| {
            let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            let is_machines = UNLOADABLE.iter().any(|words| cause.contains(words));
            let kind = if is_machines { FailureKind::Disturbed } else { FailureKind::RuntimeError };
            kind.because(format!("cannot load {}: {cause}", symbol.library.display()))
        })?;
        keep_openmp_loaded();
        Ok(Self { entry, arguments, library })
    }

    /// Undoes what `work` sets of OpenMP's threads and schedule, which would otherwise hold for every later candidate.
    pub fn keeping_openmp_settings<T>(&self, work: impl FnOnce() -> T) -> T {
        type Get = unsafe extern "C" fn() -> c_int;
        type Set = unsafe extern "C" fn(c_int);
        // SAFETY: these are the functions' types in the OpenMP specification, and their runtime stays loaded.
        unsafe {
            let setting = |getter: &str, setter: &str| {
                Some((self.library.get::<Get>(getter).ok()?(), self.library.get::<Set>(setter).ok()?))
            };
            let settings =
                [setting("omp_get_max_threads", "omp_set_num_threads"), setting("omp_get_dynamic", "omp_set_dynamic")];
            let (mut kind, mut chunk) = (0, 0);
            let get_schedule = self.library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int)>("omp_get_schedule");
            if let Ok(get) = get_schedule {
                get(&mut kind, &mut chunk);
            }
            let result = work();
            settings.into_iter().flatten().for_each(|(value, set)| set(value));
            let set_schedule = self.library.get::<unsafe extern "C" fn(c_int, c_int)>("omp_set_schedule");
            if let Ok(set) = set_schedule {
                set(kind, chunk);
            }
            result
        }
    }

    pub fn run(&self) -> Result<(), Failure> {
        // SAFETY: the arguments are those that the function asked for, and outlive the call. It returns NULL or a
        // string that lives as long as its library.
        unsafe {
            match (self.entry)(self.arguments.as_ptr()) {
                refusal if refusal.is_null() => Ok(()),
                refusal => Err(match CStr::from_ptr(refusal).to_string_lossy() {
                    why if why == OUT_OF_MEMORY => FailureKind::Disturbed.because("there is not enough free memory"),
                    why => FailureKind::RuntimeError.because(why),
                }),
            }
        }
    }
}

/// A runtime's threads outlive the library that brought it in, and would crash if it were unloaded with that.
fn keep_openmp_loaded() {
    for runtime in ["libgomp.so.1", "libomp.so.5", "libomp.so"] {
        // SAFETY: this loads nothing, and only marks a library that is there already.
        _ = unsafe { Library::open(Some(runtime), RTLD_NOW | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}

const MOST_ITEMS: usize = 96;

/// `ft_packed` in `kernels/formats/packed.c`.
#[repr(C)]
struct RawPacked {
    count: i64,
    items: [RawItem; MOST_ITEMS],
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
        // SAFETY: it came from the C allocator, and has no other owner.
        unsafe { libc::free(self.data) }
    }
}

/// What a `prepare` stage returned, by name.
#[derive(Default)]
pub(crate) struct Packed(BTreeMap<String, Allocation>);

impl Packed {
    /// With the milliseconds that it took.
    pub(super) fn prepare(symbol: &Symbol, options: &[i64], bindings: &Bindings) -> Result<(Self, f64), Failure> {
        let empty = RawItem { name: std::ptr::null(), data: std::ptr::null_mut(), bytes: 0 };
        let mut raw = RawPacked { count: 0, items: [empty; MOST_ITEMS] };
        let unnamed = [options.as_ptr().cast_mut().cast(), (&raw mut raw).cast()];
        let call = Call::new(symbol, bindings, &unnamed, Lifetime::Resident)?;
        let started = Instant::now();
        call.run()
            .map_err(|failure| if failure.is_disturbance() { failure } else { Failure::refusal(&failure.message) })?;
        let prepare_ms = milliseconds(started);
        let own = |item: &RawItem| {
            // SAFETY: `prepare` names each item with a string literal, in a library that stays loaded.
            let name = unsafe { CStr::from_ptr(item.name) }.to_string_lossy().into_owned();
            (name, Allocation { data: item.data, bytes: item.bytes as usize })
        };
        Ok((Self(raw.items.iter().take(raw.count as usize).map(own).collect()), prepare_ms))
    }

    /// Frees whatever is not wanted.
    pub(super) fn retain(&mut self, wanted: &[String]) {
        self.0.retain(|name, _| wanted.contains(name));
    }

    pub(super) fn bindings(&self) -> impl Iterator<Item = (String, *mut c_void)> {
        self.0.iter().map(|(name, allocation)| (name.clone(), allocation.data))
    }

    pub fn bytes(&self, name: &str) -> Option<&[u8]> {
        // SAFETY: `prepare` allocated and filled so many bytes, and they live as long as `self`.
        self.0.get(name).map(|own| unsafe { std::slice::from_raw_parts(own.data.cast(), own.bytes) })
    }

    /// Every item that has the size of an `i64`, read as one.
    pub(super) fn scalars(&self) -> impl Iterator<Item = (String, i64)> {
        self.0.keys().filter_map(|name| Some((name.clone(), i64::from_ne_bytes(self.bytes(name)?.try_into().ok()?))))
    }
}
