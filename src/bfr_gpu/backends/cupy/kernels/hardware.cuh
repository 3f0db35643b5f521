// The only inline PTX. A build for the CPU supplies these two functions itself.
#ifdef __CUDACC__

__device__ inline float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// sums += A B in TF32, by a whole warp, for A of 16 x 8 and B of 8 x 8. Lane 4g + t holds
//   a = A[g][t], A[g + 8][t], A[g][t + 4], A[g + 8][t + 4]      b = B[t][g], B[t + 4][g]
//   sums = [g][2t], [g][2t + 1], [g + 8][2t], [g + 8][2t + 1]
__device__ inline void multiply_tiles(float (&sums)[4], float4 a, float b0, float b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(__float_as_uint(a.x)), "r"(__float_as_uint(a.y)), "r"(__float_as_uint(a.z)),
        "r"(__float_as_uint(a.w)), "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
#else
  __trap();  // The launcher keeps older cards off this path.
#endif
}

#endif
