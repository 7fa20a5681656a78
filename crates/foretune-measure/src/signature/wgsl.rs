//! The bindings that a WGSL entry point uses, as its parameters.

use wgpu::naga::valid::{Capabilities, ShaderStages, SubgroupOperationSet, ValidationFlags, Validator};
use wgpu::naga::{self, Handle, Module, ScalarKind, Type, TypeInner};

use super::{Interface, Parameter, Scalar, Shape};

/// Returns `None` where the source is not valid, or has no such entry point.
pub(super) fn interface(source: &str, entry: &str) -> Option<Interface> {
    let module = naga::front::wgsl::parse_str(source).ok()?;
    let mut validator = Validator::new(ValidationFlags::all(), Capabilities::all());
    validator.subgroup_stages(ShaderStages::COMPUTE).subgroup_operations(SubgroupOperationSet::all());
    let analysis = validator.validate(&module).ok()?;
    let uses = analysis.get_entry_point(module.entry_points.iter().position(|point| point.name == entry)?);
    // An argument needs no binding: it may be there for a reference in C.
    let mut interface = Interface { is_open: true, ..Interface::default() };
    for (_, variable) in module.global_variables.iter().filter(|(handle, _)| !uses[*handle].is_empty()) {
        let Some(binding) = variable.binding.as_ref().filter(|binding| binding.group == 0) else { continue };
        let is_array = matches!(module.types[variable.ty].inner, TypeInner::Array { .. });
        let shape = if is_array { Shape::Array } else { Shape::Memory };
        let place = usize::from(u16::try_from(binding.binding).ok()?);
        if interface.parameters.len() <= place {
            interface.parameters.resize_with(place + 1, || None);
        }
        interface.parameters[place] = Some(Parameter { shape, scalars: scalars(&module, variable.ty) });
    }
    Some(interface)
}

fn scalars(module: &Module, of: Handle<Type>) -> Vec<Scalar> {
    let number = |scalar: naga::Scalar| match scalar.kind {
        ScalarKind::Float => Scalar::real(scalar.width.into()),
        kind => Scalar::integer(scalar.width.into(), kind == ScalarKind::Sint),
    };
    match &module.types[of].inner {
        TypeInner::Scalar(scalar) | TypeInner::Vector { scalar, .. } | TypeInner::Matrix { scalar, .. } => {
            vec![number(*scalar)]
        }
        TypeInner::Atomic(scalar) => match number(*scalar) {
            Scalar::Number(element) => vec![Scalar::Atomic(element)],
            other => vec![other],
        },
        TypeInner::Array { base, .. } => scalars(module, *base),
        TypeInner::Struct { members, .. } => members.iter().flat_map(|member| scalars(module, member.ty)).collect(),
        _ => vec![Scalar::Other("a texture or a sampler")],
    }
}
