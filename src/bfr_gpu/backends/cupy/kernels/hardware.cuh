// The only inline PTX. A build for the CPU supplies these three functions itself.
#ifdef __CUDACC__

__device__ inline float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// Two values rounded to the nearest float16, in one word.
__device__ inline unsigned pack_halves(float low, float high) {
  unsigned word;
  asm("{ .reg .f16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2;"
      "mov.b32 %0, {low, high}; }"
      : "=r"(word)
      : "f"(low), "f"(high));
  return word;
}

// sums += A B, by a whole warp, for float16 A of 16 x 16 and B of 16 x 8. With the inner dimension
// counted in words, lane 4g + t holds
//   a = A[g][t], A[g + 8][t], A[g][t + 4], A[g + 8][t + 4]      b = B[t][g], B[t + 4][g]
//   sums = [g][2t], [g][2t + 1], [g + 8][2t], [g + 8][2t + 1]
__device__ inline void multiply_tiles(float (&sums)[4], uint4 a, unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#else
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#endif
}

#endif
