//! The cost model that is built in. `models/README.md` is its card.

use foretune_core::DeviceKind;
use foretune_measure::Device;
use foretune_model::{CodeModel, Model};

use crate::Request;

const MODEL_FILE: &[u8] = include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../models/cost.model"));
const CODE_MODEL_FILE: &[u8] = include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../models/gpu.model"));
/// The built-in model's name in reports and on the command line.
pub const SHIPPED: &str = "shipped";

/// The cost model that is built in, with its view of compiled GPU code.
pub fn shipped_model() -> Model {
    shipped_networks().with_code(CodeModel::from_file(CODE_MODEL_FILE).expect("a test opens this file"))
}

/// The built-in model without that view, which a CPU has no use for.
pub(super) fn shipped_networks() -> Model {
    let mut model = Model::from_bytes(MODEL_FILE).expect("a test opens this file");
    SHIPPED.clone_into(&mut model.name);
    model
}

/// Whether a model has no networks but the built-in ones.
pub(super) fn has_shipped_networks(model: &Model) -> bool {
    model.provenance() == shipped_networks().provenance()
}

/// Returns the built-in model if it applies. It knows only generated kernels, on the kinds of device in its training
/// data.
pub fn shipped_model_for(request: &Request, device: &Device) -> Option<Model> {
    (!request.is_handwritten())
        .then(if device.info.kind == DeviceKind::Cuda { shipped_model } else { shipped_networks })
        .filter(|model| model.provenance().device_kinds.contains(&device.info.kind.to_string()))
}
