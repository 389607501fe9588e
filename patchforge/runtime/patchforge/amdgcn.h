// Stands in for the few calls into ROCm's device libraries that every kernel makes. Left as calls,
// they would add a stack and registers that a real build does not have.
#pragma once

#define AMDGCN_BY_AXIS(name, builtin)                                                \
    extern "C" __device__ __attribute__((always_inline)) size_t name(uint32_t axis) { \
        return axis == 0 ? builtin##_x() : axis == 1 ? builtin##_y() : builtin##_z(); \
    }

AMDGCN_BY_AXIS(__ockl_get_local_id, __builtin_amdgcn_workitem_id)
AMDGCN_BY_AXIS(__ockl_get_group_id, __builtin_amdgcn_workgroup_id)
AMDGCN_BY_AXIS(__ockl_get_local_size, __builtin_amdgcn_workgroup_size)
AMDGCN_BY_AXIS(__ockl_get_global_size, __builtin_amdgcn_grid_size)

extern "C" __device__ __attribute__((always_inline)) size_t __ockl_get_num_groups(uint32_t axis) {
    return uint32_t(__ockl_get_global_size(axis)) / uint32_t(__ockl_get_local_size(axis));
}

extern "C" __device__ __attribute__((always_inline)) unsigned int __ockl_mul_hi_u32(unsigned int a, unsigned int b) {
    return uint64_t(a) * b >> 32;
}

// The builtin takes only literals.
#define AMDGCN_FENCE(scope)                                                          \
    (order == __ATOMIC_ACQUIRE   ? __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, scope)   \
     : order == __ATOMIC_RELEASE ? __builtin_amdgcn_fence(__ATOMIC_RELEASE, scope)   \
                                 : __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, scope))

// HIP 5.2 makes its barriers and fences of this. Later headers lack the types that it is declared with.
__device__ __attribute__((always_inline)) void amdgcn_fence(unsigned, int order, int scope) asm("__atomic_work_item_fence");
__device__ void amdgcn_fence(unsigned, int order, int scope) {
    scope == __OPENCL_MEMORY_SCOPE_WORK_GROUP ? AMDGCN_FENCE("workgroup") : scope == __OPENCL_MEMORY_SCOPE_DEVICE ? AMDGCN_FENCE("agent") : AMDGCN_FENCE("");
}
