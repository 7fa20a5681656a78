//! The CUDA and wgpu back ends, on an emulator and a software adapter.

mod code_predictions;
mod code_search;
mod cuda_back_end;
mod cuda_code;
mod cuda_installations;
mod gpu_check;
mod gpu_model;
mod programs;
mod schedules;
mod wgpu_back_end;
