//! The commands that describe, and neither measure nor store.

use foretune::{Count, Cpu, Toolchain, Value};
use serde_json::json;

use crate::Error;
use crate::args::{Emit, Format, Language, SpaceArgs};
use crate::output::{headline, merge, print, print_json, table, workload_json};

pub fn emit(Emit { work, target, choice }: Emit) -> Result<(), Error> {
    if target != Language::C {
        return Err(Error::NoBackEnd(format!("--target {target}")));
    }
    let workload = work.workload()?;
    let source = workload.emit(&choice.config)?;
    Ok(if work.format.json {
        print_json(&workload_json(&workload, json!({"source": source})))
    } else {
        print(source.trim_end())
    }?)
}

pub fn space(SpaceArgs { work }: SpaceArgs) -> Result<(), Error> {
    let workload = work.workload()?;
    let space = workload.space();
    let (Count { valid, exact }, points) = (space.count(), space.points());
    let rules = || space.constraints().map(|constraint| &constraint.rule);
    if work.format.json {
        let parameters =
            space.parameters().iter().map(|own| merge(json!(own), json!({"default": own.default_value()})));
        let fields = json!({
            "expression": workload.expression(),
            "parameters": parameters.collect::<Vec<_>>(),
            "constraints": rules().collect::<Vec<_>>(),
            "points": points,
            "valid": valid,
            "exact": exact,
        });
        return Ok(print_json(&workload_json(&workload, fields))?);
    }
    let parameters = space.parameters().iter().map(|own| {
        let values = own.values.iter().map(Value::to_string).collect::<Vec<_>>().join(" ");
        [
            own.name.clone(),
            values,
            own.default_value().to_string(),
            own.about.clone(),
            own.active_when.clone().unwrap_or_default(),
        ]
    });
    print(format!("{}\n{}\n", workload.expression(), headline(&workload)))?;
    print(table(["parameter", "values", "default", "meaning", "only when"], parameters) + "\n")?;
    print(table(["constraint", "reason"], rules().map(|rule| [rule.condition.clone(), rule.reason.clone()])))?;
    Ok(print(format!(
        "\n{}{valid} valid configurations, of {points} combinations.",
        if exact { "" } else { "About " }
    ))?)
}

pub fn devices(format: Format) -> Result<(), Error> {
    let (cpu, toolchain) = (Cpu::detect(), Toolchain::detect());
    let missing = ["cuda", "wgpu"].map(|kind| (kind, format!("this version of Foretune has no {kind} back end")));
    if format.json {
        let state = json!({
            "available": toolchain.is_ok(),
            "reason": toolchain.as_ref().err().map(ToString::to_string),
            "threads": cpu.default_threads(),
            "compiler": toolchain.as_ref().ok().map(|toolchain| &toolchain.version),
        });
        let others = missing.map(|(kind, reason)| json!({"kind": kind, "available": false, "reason": reason}));
        return Ok(print_json(
            &json!({"devices": Vec::from_iter([merge(json!(cpu.info), state)].into_iter().chain(others))}),
        )?);
    }
    let caches = cpu.info.processor;
    let [l1, l2, l3] = [caches.l1_bytes, caches.l2_bytes, caches.l3_bytes].map(|bytes| bytes >> 10);
    let described = format!(
        "{}, {}, {} cores, caches of {l1}, {l2} and {l3} KiB",
        cpu.info.name,
        cpu.info.isa,
        cpu.default_threads()
    );
    let own = match toolchain {
        Ok(toolchain) => ["cpu".to_owned(), "yes".to_owned(), format!("{described}; {}", toolchain.version)],
        Err(error) => ["cpu".to_owned(), "no".to_owned(), format!("{described}; {error}")],
    };
    let others = missing.map(|(kind, reason)| [kind.to_owned(), "no".to_owned(), reason]);
    Ok(print(table(["device", "available", ""], [own].into_iter().chain(others)))?)
}
