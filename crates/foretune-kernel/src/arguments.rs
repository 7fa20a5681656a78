//! A kernel's arguments: their operands, their bytes, and what is expected of the outputs.

use std::fs;
use std::path::PathBuf;
use std::sync::OnceLock;

use foretune_core::{
    Access, Content, DeclaredArgument, Element, Expectation, Expression, GpuArgument, Operand, Passing, SeededRng,
    Signature, Space, Value, digest,
};
use rand::{RngExt, SeedableRng};
use serde::Deserialize;

use crate::draft::Draft;
use crate::{KernelError, Language, npy};

/// The range of random integers, where none is given. Every type holds it.
const WHOLE_RANGE: [f64; 2] = [0.0, 100.0];

pub(crate) struct Argument {
    pub name: String,
    pub element: Element,
    pub is_scalar: bool,
    /// A file may give it instead.
    pub length: Option<Value>,
    pub access: Access,
    /// With none, an input is random and an output is poisoned.
    pub data: Option<Data>,
    pub memory: Memory,
    pub expected: Option<Data>,
    pub tolerance: Option<f64>,
    pub atol: Option<f64>,
    /// This bounds the sum of the absolute differences. Only a T1 file gives one.
    pub total: Option<f64>,
}

impl Argument {
    /// Whether a call takes the value itself, and not its address.
    pub fn is_by_value(&self) -> bool {
        self.is_scalar && self.access == Access::In && self.memory == Memory::Global
    }
}

pub(crate) enum Data {
    /// The range includes both its ends.
    Random(Option<[f64; 2]>),
    /// A number or an expression.
    Fill(Value),
    Npy(PathBuf),
    /// Bare little-endian elements.
    Raw(PathBuf),
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Memory {
    #[default]
    Global,
    Constant,
    Both,
}

/// Bytes that have been read, or how to make them once there is known to be room.
enum Blob {
    Read(Vec<u8>),
    Repeated(Vec<u8>),
    Random { seed: u64, range: Option<[f64; 2]> },
}

#[derive(Default)]
pub(crate) struct Arguments {
    /// Those of the arguments, and of the expected outputs.
    pub operands: Vec<Operand>,
    /// How each argument is passed, in order.
    pub passed: Vec<GpuArgument>,
    pub expectations: Vec<Expectation>,
    are_from_t1: bool,
    /// Each with the place of its operand, and its bytes once they are made.
    blobs: Vec<(usize, Blob, OnceLock<Vec<u8>>)>,
}

impl Arguments {
    pub fn new(draft: &Draft, space: &Space) -> Result<Self, KernelError> {
        if let Some(why) = &draft.unsupported {
            return Err(draft.error(why));
        }
        let mut all = Self { are_from_t1: draft.has_t1_arguments, ..Self::default() };
        for argument in &draft.arguments {
            let name = &argument.name;
            all.add(argument, space).map_err(|why| draft.blame(name, format!("the argument `{name}`: {why}")))?;
        }
        all.allow_for_long_sums(&draft.arguments);
        if all.expectations.is_empty() {
            return Err(
                draft.error("no argument has `access = \"out\"` or `\"inout\"`, so no result could be verified")
            );
        }
        Ok(all)
    }

    /// An output that is much shorter than an input may be a sum over it, whose rounding grows with its length.
    fn allow_for_long_sums(&mut self, arguments: &[Argument]) {
        let longest = self.operands.iter().map(|operand| operand.length).max().unwrap_or(1);
        let outputs = self.operands.iter().filter(|operand| operand.access != Access::In);
        let given =
            arguments.iter().filter(|argument| argument.access != Access::In).map(|argument| argument.tolerance);
        for ((output, expectation), given) in outputs.zip(&mut self.expectations).zip(given) {
            if given.is_none() && output.element.whole_range().is_none() {
                let epsilon = if output.element == Element::F32 { f32::EPSILON.into() } else { f64::EPSILON };
                let grown = 2.0 * epsilon * (longest as f64 / output.length as f64).sqrt();
                expectation.relative = expectation.relative.max(grown);
            }
        }
    }

    fn add(&mut self, argument: &Argument, space: &Space) -> Result<(), String> {
        let Argument { ref name, element, is_scalar, access, memory, tolerance, atol, total, .. } = *argument;
        if self.operands.iter().any(|earlier| earlier.name == *name) {
            return Err("an earlier one has its name".to_owned());
        }
        if memory != Memory::Global && access != Access::In {
            return Err("constant memory is only for inputs".to_owned());
        }
        if !tolerance.iter().chain(&atol).chain(&total).all(|bound| (0.0..f64::INFINITY).contains(bound)) {
            return Err("a tolerance must be a finite number from zero up".to_owned());
        }
        let data = argument.data.as_ref().or((access != Access::Out).then_some(&Data::Random(None)));
        let [first, expected] =
            [data, argument.expected.as_ref()].map(|data| data.map(|data| self.blob(data, element, space)));
        let (first, expected) = (first.transpose()?, expected.transpose()?);

        let declared =
            argument.length.as_ref().map(|length| whole(length, space)).transpose()?.or(is_scalar.then_some(1));
        let mut read = first.iter().chain(&expected).filter_map(|blob| match blob {
            Blob::Read(bytes) => Some(bytes.len() / element.bytes()),
            _ => None,
        });
        let length =
            declared.or_else(|| read.next()).ok_or("an array needs a `length` or a `file`, and a scalar a `value`")?;
        if let Some(other) = read.find(|other| *other != length) {
            return Err(format!("its length is {length}, and its file has {other} elements"));
        }

        let operand = |name, access| Operand { name, element, length, content: Content::Poison, access };
        self.push(operand(name.clone(), access), first);
        if access != Access::In {
            let file = expected.as_ref().map(|_| format!("{name}, as expected"));
            if let Some(file) = &file {
                self.push(operand(file.clone(), Access::In), expected);
            }
            let relative = tolerance.unwrap_or_else(|| usual_tolerance(element));
            let is_default = tolerance.or(atol).or(total).is_none();
            self.expectations.push(Expectation { operand: file, relative, absolute: atol, total, is_default });
        }
        let passing = match access {
            Access::In if is_scalar => Passing::Value,
            Access::In => Passing::Read,
            _ => Passing::ReadWrite,
        };
        let passings =
            [(memory != Memory::Constant).then_some(passing), (memory != Memory::Global).then_some(Passing::Constant)];
        self.passed.extend(passings.into_iter().flatten().map(|passing| GpuArgument { name: name.clone(), passing }));
        Ok(())
    }

    fn blob(&self, data: &Data, element: Element, space: &Space) -> Result<Blob, String> {
        let mut one = vec![0; element.bytes()];
        match data {
            Data::Random(Some([low, high]))
                if !(low <= high
                    && (high - low).is_finite()
                    && [low, high].iter().all(|end| element.write(**end, &mut one))) =>
            {
                Err(format!("its `range` must be two ascending values that {element} holds"))
            }
            Data::Random(range) => Ok(Blob::Random { seed: self.operands.len() as u64, range: *range }),
            Data::Fill(formula) => {
                let value = evaluate(formula, space)?;
                let is_held = match value {
                    Value::Bool(flag) => element.write_whole(flag.into(), &mut one),
                    Value::Int(whole) => element.write_whole(whole.into(), &mut one),
                    ref other => other.number().is_some_and(|real| element.write(real, &mut one)),
                };
                if is_held { Ok(Blob::Repeated(one)) } else { Err(format!("{element} cannot hold {value}")) }
            }
            Data::Npy(path) | Data::Raw(path) => {
                let bytes = fs::read(path).map_err(|cause| cause.to_string()).and_then(|bytes| match data {
                    Data::Npy(_) => npy::read(&bytes, element),
                    _ if bytes.len() % element.bytes() == 0 => Ok(bytes),
                    _ => Err(format!("it is not a whole number of {element}")),
                });
                bytes.map(Blob::Read).map_err(|why| format!("{}: {why}", path.display()))
            }
        }
    }

    fn push(&mut self, mut operand: Operand, blob: Option<Blob>) {
        if let Some(blob) = blob {
            operand.content = Content::Blob(match &blob {
                Blob::Read(bytes) | Blob::Repeated(bytes) => digest([bytes]),
                Blob::Random { seed, range } => digest([format!("random {seed} {range:?}")]),
            });
            self.blobs.push((self.operands.len(), blob, OnceLock::new()));
        }
        self.operands.push(operand);
    }

    /// How a function is given them. One in C takes each once, even one that CUDA would have in constant memory.
    pub fn signature(&self, function: String, language: Language) -> Signature {
        let declare = |GpuArgument { name, passing }: &GpuArgument| {
            let operand = self.operands.iter().find(|operand| operand.name == *name).expect("each has its operand");
            let passing =
                if (language, *passing) == (Language::C, Passing::Constant) { Passing::Read } else { *passing };
            DeclaredArgument { name: name.clone(), element: operand.element, passing }
        };
        let mut arguments = Vec::from_iter(self.passed.iter().map(declare));
        arguments.dedup_by(|second, first| language == Language::C && first.name == second.name);
        Signature { function, arguments, is_approximate: self.are_from_t1 }
    }

    /// The operands that are drawn at random.
    pub fn random_names(&self) -> Vec<String> {
        let random = self.blobs.iter().filter(|(_, blob, _)| matches!(blob, Blob::Random { .. }));
        random.map(|(place, ..)| self.operands[*place].name.clone()).collect()
    }

    /// The bytes of each operand that has any, in order.
    pub fn blobs(&self) -> Vec<&[u8]> {
        let bytes = self.blobs.iter().map(|(place, blob, made)| match blob {
            Blob::Read(bytes) => bytes,
            Blob::Repeated(one) => made.get_or_init(|| one.repeat(self.operands[*place].length)),
            Blob::Random { seed, range } => made.get_or_init(|| random(&self.operands[*place], *seed, *range)),
        });
        bytes.map(Vec::as_slice).collect()
    }
}

/// Wide enough for arithmetic in another order.
fn usual_tolerance(element: Element) -> f64 {
    match element {
        Element::Bf16 => 3e-2,
        Element::F16 => 5e-3,
        Element::F32 => 1e-4,
        Element::F64 => 1e-11,
        _ => 0.0,
    }
}

/// All candidates share their arguments, so only a parameter with a single value may enter.
fn evaluate(formula: &Value, space: &Space) -> Result<Value, String> {
    let (Value::Word(text), parameters) = (formula, space.parameters()) else { return Ok(formula.clone()) };
    let expression = Expression::parse(text, parameters, space.constants()).map_err(|cause| cause.to_string())?;
    if let Some(varying) = expression.parameters().iter().map(|at| &parameters[*at]).find(|own| own.values.len() > 1) {
        let name = &varying.name;
        return Err(format!(
            "all configurations share it, so it cannot depend on `{name}`; `max({name})` is its largest value"
        ));
    }
    expression.value(&|at| parameters[at].default_value()).map_err(|cause| cause.to_string())
}

fn whole(formula: &Value, space: &Space) -> Result<usize, String> {
    let value = evaluate(formula, space)?;
    let length = value.number().filter(|number| *number >= 1.0 && number.fract() == 0.0);
    length
        .map(|length| length as usize)
        .ok_or_else(|| format!("its length is {value}, and not a whole number from 1 up"))
}

fn random(operand: &Operand, seed: u64, range: Option<[f64; 2]>) -> Vec<u8> {
    let (mut rng, mut bytes, element) = (SeededRng::seed_from_u64(seed), vec![0; operand.bytes()], operand.element);
    let is_whole = element.whole_range().is_some();
    for one in bytes.chunks_exact_mut(element.bytes()) {
        let share: f64 = rng.random();
        let value = match range.or(is_whole.then_some(WHOLE_RANGE)) {
            Some([low, high]) if is_whole => (low + share * (high - low + 1.0)).floor().min(high),
            Some([low, high]) => low + share * (high - low),
            None => Content::random_value(share),
        };
        element.write(value, one);
    }
    bytes
}
