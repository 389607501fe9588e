//! A stand-in with the helpers that mlxcel's test file offers.

use mlxcel_core::streams::{DefaultDeviceGuard, lock_default_device};
use mlxcel_core::{MlxArray, UniquePtr, dtype};

const GROUP_SIZE: i32 = 32;
const BITS: i32 = 4;
const MODE: &str = "mxfp4";

fn on_rocm() -> bool {
    true
}

fn eval_ok(label: &str, array: &MlxArray) {
    mlxcel_core::try_eval(array).expect(label);
}

fn normal(shape: &[i32], _dt: i32) -> UniquePtr<MlxArray> {
    mlxcel_core::random(shape)
}

fn quantize_on(_gpu: bool, w: &MlxArray) -> (UniquePtr<MlxArray>, UniquePtr<MlxArray>) {
    (Box::new(w.clone()), Box::new(w.clone()))
}

fn dequantize_cpu(packed: &MlxArray, _scales: &MlxArray) -> UniquePtr<MlxArray> {
    Box::new(packed.clone())
}
