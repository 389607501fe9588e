//! A stand-in for mlxcel's bridge: the same signatures over plain f32 arrays, so that the generated
//! test compiles and runs. With DROP_SIGN set, the default kernel loses the weights' sign bit.

pub type UniquePtr<T> = Box<T>;

#[derive(Clone)]
pub struct MlxArray {
    values: Vec<f32>,
    width: usize,
}

pub mod dtype {
    pub const FLOAT32: i32 = 0;
    pub const FLOAT16: i32 = 1;
    pub const BFLOAT16: i32 = 2;
}

pub mod streams {
    pub struct DefaultDeviceGuard;

    impl DefaultDeviceGuard {
        pub fn cpu() -> Self {
            Self
        }

        pub fn gpu() -> Self {
            Self
        }
    }

    pub fn lock_default_device() {}
}

pub fn random_seed(_seed: u64) {}

pub fn random(shape: &[i32]) -> UniquePtr<MlxArray> {
    let count: i32 = shape.iter().product();
    let values = (0..count).map(|i| (i as f32 * 0.37).sin()).collect();
    let width = shape[shape.len() - 1] as usize;
    Box::new(MlxArray { values, width })
}

pub fn try_eval(_array: &MlxArray) -> Result<(), String> {
    Ok(())
}

pub fn astype(array: &MlxArray, _dt: i32) -> UniquePtr<MlxArray> {
    Box::new(array.clone())
}

pub fn array_to_raw_bytes(array: &MlxArray) -> Vec<u8> {
    array.values.iter().flat_map(|v| v.to_ne_bytes()).collect()
}

pub fn slice(array: &MlxArray, start: &[i32], stop: &[i32]) -> UniquePtr<MlxArray> {
    let width = array.width;
    let values = array.values[start[0] as usize * width..stop[0] as usize * width].to_vec();
    Box::new(MlxArray { values, width })
}

pub unsafe fn quantized_matmul(
    x: &MlxArray,
    w: &MlxArray,
    _scales: &MlxArray,
    _biases: *const MlxArray,
    _transpose: bool,
    _group_size: i32,
    _bits: i32,
    _mode: &str,
) -> UniquePtr<MlxArray> {
    let is_old = std::env::var("MLX_ROCM_QMV_USE_WARP").as_deref() == Ok("0");
    let drop_sign = !is_old && std::env::var("DROP_SIGN").is_ok();
    let weight = |v: &f32| f64::from(if drop_sign { v.abs() } else { *v });
    let mut values = Vec::new();
    for row in x.values.chunks(x.width) {
        for column in w.values.chunks(w.width) {
            let terms = row.iter().zip(column).map(|(a, b)| f64::from(*a) * weight(b));
            values.push(terms.sum::<f64>() as f32);
        }
    }
    Box::new(MlxArray { values, width: 1 })
}
