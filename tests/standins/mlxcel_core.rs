//! A stand-in for mlxcel's bridge: the same signatures over plain f32 arrays, so that the generated
//! test compiles and runs. It picks a kernel as mlxcel does, and the one that BROKEN names loses the sign bit.

pub type UniquePtr<T> = Box<T>;

#[derive(Clone)]
pub struct MlxArray {
    values: Vec<f32>,
    shape: Vec<i32>,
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
    let shape = shape.to_vec();
    Box::new(MlxArray { values, shape })
}

pub fn array_shape(array: &MlxArray) -> Vec<i32> {
    array.shape.clone()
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
    assert_eq!((&start[1..], &stop[1..]), (&[0, 0][..], &array.shape[1..]));
    let size = (stop[1] * stop[2]) as usize;
    let values = array.values[start[0] as usize * size..stop[0] as usize * size].to_vec();
    let shape = vec![stop[0] - start[0], stop[1], stop[2]];
    Box::new(MlxArray { values, shape })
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
    let (n, k) = (w.shape[w.shape.len() - 2] as usize, w.shape[w.shape.len() - 1] as usize);
    let matrices: Vec<&[f32]> = w.values.chunks(n * k).collect();
    // A batch on one matrix is folded into rows.
    let kernel = if matrices.len() > 1 {
        "batched"
    } else if std::env::var("MLX_ROCM_QMV_USE_WARP").as_deref() == Ok("0") {
        "per-column"
    } else if [64, 128, 256].contains(&k) && n >= 512 {
        "noshared"
    } else {
        "shared"
    };
    let drop_sign = std::env::var("BROKEN").as_deref() == Ok(kernel);
    let weight = |v: &f32| f64::from(if drop_sign { v.abs() } else { *v });
    let mut values = Vec::new();
    for (row, matrix) in x.values.chunks(k).zip(matrices.iter().cycle()) {
        for column in matrix.chunks(k) {
            let terms = row.iter().zip(column).map(|(a, b)| f64::from(*a) * weight(b));
            values.push(terms.sum::<f64>() as f32);
        }
    }
    let shape = vec![values.len() as i32];
    Box::new(MlxArray { values, shape })
}
