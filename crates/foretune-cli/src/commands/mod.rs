//! One module for each command, or group of commands.

mod collect;
mod data;
mod dispatch;
mod farm;
mod inspect;
mod learn;
mod learn_code;
mod measure;
mod predict;
mod predict_server;
mod recorded_dispatch;
mod replay;
mod report;
mod tune;
mod tune_summary;

use crate::args::Command;
use crate::error::Error;

pub fn run(command: Command) -> Result<(), Error> {
    match command {
        Command::Tune(args) => match args.replay.clone() {
            Some(file) => replay::replay(&file, args),
            None => tune::tune(args),
        },
        Command::Dispatch(args) if !args.replay.is_empty() => recorded_dispatch::dispatch(args),
        Command::Dispatch(args) => dispatch::dispatch(args),
        Command::Collect(args) => collect::collect(args),
        Command::Train(args) => learn::train(args),
        Command::Evaluate(args) => learn::evaluate(args),
        Command::Predict(args) => predict::predict(args),
        Command::ServePredictions { model } => predict_server::serve(&model),
        Command::Report(args) => report::report(args),
        Command::Measure(args) => measure::measure(args),
        Command::Emit(args) => inspect::emit(args),
        Command::Space(args) => inspect::space(args),
        Command::Operands { kernel, format } => inspect::operands(&kernel, format),
        Command::Devices(args) if args.farm.farm.is_some() => farm::list(&args.farm, args.format.json),
        Command::Devices(args) => inspect::devices(args.format),
        Command::Farm(command) => farm::serve(command),
        Command::Worker(args) => farm::worker(args),
        Command::Data(command) => data::data(command),
        Command::Check(args) => measure::check(args),
        Command::Completions { shell } => inspect::completions(shell),
    }
}
