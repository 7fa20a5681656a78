//! Deriving the space of schedules from what the expression reuses, the processor's vectors, and the pattern.

use foretune_core::{Parameter, Rule, Settings, Space, SpaceError};

use crate::cpu::Target;
use crate::cpu::features::Profiles;
use crate::cpu::formats::{FORMATS, Format};
use crate::instance::Instance;
use crate::language::Role;

/// The most multiply-adds, or loads that build vectors, in one turn of the inner loop. More only costs compile time.
const LONGEST_TURN: usize = 64;
/// Registers kept free for the operands of the multiply-adds.
const SCRATCH_REGISTERS: usize = 4;

/// What bounds the knobs' values.
pub(crate) struct Limits {
    /// Of the matrix as it is walked, which may be the transpose of the caller's.
    pub rows: usize,
    pub cols: usize,
    /// Outputs in a row. With more than one, vectors run along them; otherwise along the matrix's cells.
    pub lanes: usize,
    /// Elements in the widest vector register.
    pub vector_lanes: usize,
    pub accumulators: usize,
}

pub(crate) fn accumulators(target: &Target) -> usize {
    target.processor.vector_registers - SCRATCH_REGISTERS
}

pub(crate) fn derive(instance: &Instance, target: &Target, profiles: &Profiles) -> Result<Space, SpaceError> {
    let limits = Limits {
        rows: profiles.pattern().rows(),
        cols: profiles.pattern().cols(),
        lanes: instance.lanes(),
        vector_lanes: target.processor.vector_bytes / instance.dtype.bytes(),
        accumulators: accumulators(target),
    };
    let formats: Vec<&dyn Format> = FORMATS.into_iter().filter(|format| format.suits(&limits)).collect();
    let names = formats.iter().map(|format| format.name());
    let mut parameters = vec![Parameter::new("format", "how the sparse operand is stored", names)];
    let mut rules = Vec::new();
    for format in formats {
        let (name, knobs) = (format.name(), format.knobs(&limits));
        let own = [format.rules(), fill_rules(format, &knobs, profiles)?, tile_rules(format, &limits)].concat();
        rules.extend(
            own.into_iter().map(|rule| Rule::new(format!("format != {name:?} or {}", rule.condition), rule.reason)),
        );
        for knob in knobs {
            match parameters
                .iter_mut()
                .find(|known| known.name == knob.name)
                .and_then(|known| known.active_when.as_mut())
            {
                Some(shared) => *shared += &format!(" or format == {name:?}"),
                None => parameters.push(knob.when(format!("format == {name:?}"))),
            }
        }
    }
    parameters.extend(loop_knobs(instance, &limits));
    parameters.extend(thread_knobs(target.threads));
    if limits.lanes > 1 {
        rules.push(Rule::new(format!("vector * tile <= {}", limits.lanes), "a tile must fit in a row of the output"));
    }
    Space::new(parameters, rules)
}

fn loop_knobs(instance: &Instance, limits: &Limits) -> Vec<Parameter> {
    let (kernel, lanes) = (&instance.kernel, limits.lanes);
    let mut knobs = Vec::new();
    let vector = |narrowest: usize, widest: usize| {
        let widths = [1, 2, 4, 8, 16].into_iter().filter(|width| (narrowest..=widest).contains(width));
        Parameter::new("vector", "elements in a vector", widths)
    };
    if lanes > 1 {
        let widest = limits.vector_lanes.min(1 << lanes.ilog2());
        let narrowest = (widest / 4).max(1);
        let tiles = [1, 2, 3, 4, 6, 8, 12, 16].into_iter();
        let tiles = tiles.filter(|tile| tile * narrowest <= lanes && *tile <= limits.accumulators);
        knobs.push(vector(narrowest, widest).preferring(widest));
        knobs.push(
            Parameter::new("tile", "vectors of a row's outputs held in registers", tiles)
                .preferring(4.min(lanes / widest)),
        );
        let about = "the outer loop, where a row takes several tiles";
        knobs.push(Parameter::new("outer", about, ["rows", "tiles"]).when(format!("vector * tile < {lanes}")));
    } else {
        knobs.push(vector(1, limits.vector_lanes));
    }
    knobs.push(Parameter::new("unroll", "copies of the inner loop's body", [1usize, 2, 4]));
    if kernel.product.factors.iter().any(|factor| kernel.uses(factor, Role::Column)) {
        let distances: &[usize] = if lanes > 1 { &[0, 4, 16] } else { &[0, 16] };
        knobs.push(Parameter::new(
            "prefetch",
            "steps ahead that dense operands are fetched",
            distances.iter().copied(),
        ));
    }
    if lanes > 1 && kernel.output.indices.last().is_some_and(|index| kernel.role(index) == Role::Lane) {
        // Rows of the output must start on a vector's boundary, and the narrowest streaming store has 16 bytes.
        let aligned = format!("{lanes} % vector == 0 and vector >= {}", 16 / instance.dtype.bytes());
        knobs.push(Parameter::new("stream", "write the output past the cache", [false, true]).when(aligned));
    }
    let index_bits: &[usize] = if limits.cols <= 1 << 16 { &[16, 32] } else { &[32] };
    knobs.push(
        Parameter::new("index_bits", "width of a stored column index", index_bits.iter().copied()).preferring(32),
    );
    knobs
}

fn thread_knobs(threads: usize) -> Vec<Parameter> {
    let about = "how rows are shared among threads";
    if threads == 1 {
        return vec![Parameter::new("split", about, ["none"])];
    }
    vec![
        Parameter::new("split", about, ["nonzeros", "rows", "dynamic", "none"]),
        Parameter::new("chunks", "pieces for each thread", [4usize, 16]).when(r#"split == "dynamic""#),
    ]
}

/// How vectors and register tiles may be laid over a format's steps.
fn tile_rules(format: &dyn Format, limits: &Limits) -> Vec<Rule> {
    let [height, width] = format.step_shape();
    let cells = [height, width].into_iter().filter(|side| *side != "1").collect::<Vec<_>>().join(" * ");
    let times =
        |factor: &str, rest: &str| if matches!(factor, "" | "1") { rest.into() } else { format!("{factor} * {rest}") };
    let registers =
        |used: String| Rule::new(format!("{used} <= {}", limits.accumulators), "sums must fit in registers");
    let turn = |length: String| Rule::new(format!("{length} <= {LONGEST_TURN}"), "the inner loop must stay short");
    match (height, width) {
        _ if limits.lanes > 1 => vec![registers(times(height, "tile")), turn(times(&cells, "tile * unroll"))],
        // A vector takes several steps of the row.
        ("1", "1") => vec![turn("2 * vector * unroll".to_owned())],
        (_, "1") => vec![
            format.vector_rule().unwrap_or_else(|| {
                Rule::new(format!("{height} % vector == 0"), "a vector takes one cell from each of several rows")
            }),
            Rule::new(format!("{height} // vector <= 8"), "more than 8 sums hide no more latency"),
            turn(times(height, "unroll")),
        ],
        _ => vec![
            Rule::new(
                format!("{width} == vector or {width} == 1 and {height} % vector == 0"),
                "a vector takes a whole row of a block, or part of its only column",
            ),
            registers(format!("{cells} // vector")),
            turn(format!("2 * {cells} // vector * unroll")),
        ],
    }
}

/// Rules out the layouts that the packer would refuse on this pattern.
fn fill_rules(format: &'static dyn Format, knobs: &[Parameter], profiles: &Profiles) -> Result<Vec<Rule>, SpaceError> {
    if knobs.is_empty() {
        return Ok(Vec::new());
    }
    let layouts = Space::new(knobs.to_vec(), format.rules())?;
    let runaway = |settings: &Settings| !profiles.of(format, format.layout(settings)).fits;
    let rule = |settings: Settings| {
        let differs: Vec<String> = settings.iter().map(|(name, value)| format!("{name} != {value}")).collect();
        Rule::new(differs.join(" or "), "this layout would store too many zeros for this matrix")
    };
    Ok(layouts.iter().map(|config| layouts.settings(&config)).filter(runaway).map(rule).collect())
}
