// Enough of CUDA to run the project's kernels on one CPU thread.
//
// Blocks run one at a time, and each CUDA thread is a fiber. A warp runs as far ahead as it may,
// and blocks, warps and lanes go in shuffled order, so a missing barrier gives wrong results.
#include <stdlib.h>
#include <string.h>
#include <type_traits>
#include <utility>

#define __device__
#define __global__
#define __launch_bounds__(...)
#ifdef __ELF__  // In a section of its own, shared memory can be poisoned before each block.
#define __shared__ static __attribute__((section("shared_memory")))
extern char __start_shared_memory[] __attribute__((weak)),
    __stop_shared_memory[] __attribute__((weak));
#define POISON_SHARED() \
  for (char* at = __start_shared_memory; at < __stop_shared_memory; ++at) *at = -1
#else
#define __shared__ static
#define POISON_SHARED()
#endif

struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
static struct {
  unsigned x;
} threadIdx, blockIdx, gridDim;

#if defined(__x86_64__) && defined(__ELF__)  // swapcontext makes a system call, which this avoids
struct Context {
  void* stack;
};
extern "C" __attribute__((visibility("hidden"))) void switch_context(Context* from, Context* to);
asm(".pushsection .text\n.globl switch_context\n.hidden switch_context\nswitch_context:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n.popsection");
inline void make_context(Context* context, char* stack, long size, void (*entry)()) {
  void** top = (void**)(stack + size) - 2;
  *top = (void*)entry;
  context->stack = top - 6;
}
#else
#define _XOPEN_SOURCE 700
#include <ucontext.h>
struct Context {
  ucontext_t state;
  char spare[1024];
};
inline void switch_context(Context* from, Context* to) { swapcontext(&from->state, &to->state); }
inline void make_context(Context* context, char* stack, long size, void (*entry)()) {
  getcontext(&context->state);
  context->state.uc_stack.ss_sp = stack;
  context->state.uc_stack.ss_size = size;
  makecontext(&context->state, entry, 0);
}
#endif

namespace emulator {
namespace {
enum Stop { AT_WARP_CALL = 1, AT_BARRIER = 2, FINISHED = 4 };
constexpr int MOST_THREADS = 128,
              STACK = (1 << 16) + 320;  // odd, so that stacks share no cache sets
alignas(64) char stacks[MOST_THREADS][STACK];
Context scheduler, fibers[MOST_THREADS];
unsigned long long random_state;
unsigned stops, turn, stride, offset, first_lane, round;
void (*body)();
alignas(16) char mail[2][32][48];  // what the lanes of a warp exchange, in alternate rounds

unsigned random_bits() {
  random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL;
  return random_state >> 33;
}

Context* next_lane() {
  if (turn == 32) return &scheduler;
  threadIdx.x = first_lane + ((turn++ * stride) % 32 ^ offset);
  return &fibers[threadIdx.x];
}

void park(Stop stop) {
  stops |= stop;
  Context* self = &fibers[threadIdx.x];
  switch_context(self, next_lane());
}

void enter() {
  body();
  park(FINISHED);
}

// Runs a warp to its next barrier or its end, and returns where its lanes stopped.
unsigned run_warp(unsigned warp) {
  do {
    stops = turn = 0, first_lane = 32 * warp, stride = random_bits() | 1,
    offset = random_bits() % 32;
    ++round;
    switch_context(&scheduler, next_lane());
  } while (stops == AT_WARP_CALL);
  return stops;
}

// False if the threads do not all meet the same barriers and warp calls.
bool run_block(unsigned threads) {
  POISON_SHARED();
  for (unsigned t = 0; t < threads; ++t) make_context(&fibers[t], stacks[t], STACK, enter);
  for (unsigned all = AT_BARRIER; all != FINISHED;) {
    const unsigned warps = threads / 32, start = random_bits() % warps,
                   step = random_bits() % 2 ? 1 : warps - 1;
    all = 0;
    for (unsigned w = 0; w < warps; ++w) all |= run_warp((start + w * step) % warps);
    if (all != AT_BARRIER && all != FINISHED) return false;
  }
  return true;
}

template <typename T>
const T& sent_by(unsigned lane) {
  return *(const T*)mail[~round & 1][lane];
}
template <typename T>
void send(const T& value) {
  memcpy(mail[round & 1][threadIdx.x % 32], &value, sizeof(T));
  park(AT_WARP_CALL);
}

// A parameter's NumPy kind and size, after "*" for a pointer; "V" stands for a struct.
template <typename T>
char* describe(char* text) {
  using Base = std::remove_cv_t<std::remove_pointer_t<T>>;
  *text++ = std::is_pointer_v<T> ? '*' : '=';
  *text++ = std::is_class_v<Base>            ? 'V'
            : std::is_same_v<Base, bool>     ? 'b'
            : std::is_floating_point_v<Base> ? 'f'
            : std::is_signed_v<Base>         ? 'i'
                                             : 'u';
  *text++ = '0' + sizeof(Base) % 16;
  *text++ = ' ';
  return text;
}
template <typename... A>
void signature(void (*)(A...), char* text) {
  ((text = describe<A>(text)), ...);
}

template <typename... A, size_t... I>
void call(void (*kernel)(A...), unsigned long long* words, std::index_sequence<I...>) {
  kernel(*(A*)(words + I)...);
}
template <typename... A>
void call(void (*kernel)(A...), unsigned long long* words) {
  call(kernel, words, std::index_sequence_for<A...>());
}

unsigned long long* arguments;  // one word each
template <auto kernel>
bool launch(unsigned blocks, unsigned threads, unsigned long long* words, unsigned seed) {
  arguments = words, random_state = seed, gridDim.x = blocks,
  body = [] { call(kernel, arguments); };
  if (!threads) return body(), true;  // a plain loop that stands for an elementwise kernel
  for (unsigned b = 0; b < blocks; ++b) {
    blockIdx.x = ((seed % 2 ? b : blocks - 1 - b) + seed / 2) % blocks;
    if (threads % 32 || threads > MOST_THREADS || !run_block(threads)) return false;
  }
  return true;
}
}  // namespace
}  // namespace emulator

#define EXPORT(kernel)                                                                          \
  extern "C" void signature_##kernel(char* text) { emulator::signature(kernel, text); }         \
  extern "C" bool launch_##kernel(unsigned blocks, unsigned threads, unsigned long long* words, \
                                  unsigned seed) {                                              \
    return emulator::launch<kernel>(blocks, threads, words, seed);                              \
  }

inline void __syncthreads() { emulator::park(emulator::AT_BARRIER); }
inline void __syncwarp() { emulator::park(emulator::AT_WARP_CALL); }
template <typename T>
T __shfl_xor_sync(unsigned, T value, int gap) {
  emulator::send(value);
  return emulator::sent_by<T>(threadIdx.x % 32 ^ gap);
}
template <typename T>
T __shfl_sync(unsigned, T value, int lane) {
  emulator::send(value);
  return emulator::sent_by<T>(lane);
}
inline unsigned __ballot_sync(unsigned, bool vote) {
  emulator::send(vote);
  unsigned votes = 0;
  for (unsigned lane = 0; lane < 32; ++lane)
    votes |= (unsigned)emulator::sent_by<bool>(lane) << lane;
  return votes;
}

template <typename T>
T min(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
T max(T a, T b) {
  return b > a ? b : a;
}
template <typename T>
T atomicAdd(T* at, T value) {
  return std::exchange(*at, *at + value);
}
template <typename T>
T atomicMax(T* at, T value) {
  return std::exchange(*at, max(*at, value));
}
#define __float_as_uint(value) __builtin_bit_cast(unsigned, (float)(value))
#define __uint_as_float(bits) __builtin_bit_cast(float, (unsigned)(bits))
#define __double_as_longlong(value) __builtin_bit_cast(long long, (double)(value))
#define __longlong_as_double(bits) __builtin_bit_cast(double, (long long)(bits))
#define __ldg(at) (*(at))
#define __ffs __builtin_ffs
#define exp __builtin_exp
#define fabs __builtin_fabs
#define fabsf __builtin_fabsf
#define log1p __builtin_log1p
#define sqrt __builtin_sqrt
inline float fmaf(float a, float b, float c) { return a * b + c; }  // fused where the CPU can
inline float fminf(float a, float b) { return b < a || a != a ? b : a; }
inline float fmaxf(float a, float b) { return b > a || a != a ? b : a; }
inline double fmin(double a, double b) { return b < a || a != a ? b : a; }
inline double fmax(double a, double b) { return b > a || a != a ? b : a; }

// The three functions of hardware.cuh.
inline float half_to_float(unsigned short bits) {
  const unsigned size = bits & 0x7FFF, sign = (bits & 0x8000u) << 16;
  if (size >= 0x7C00) return __uint_as_float(sign | 0x7F800000 | size << 13);
  const float value = size < 0x400 ? size * 0x1p-24f : __uint_as_float((size << 13) + 0x38000000);
  return sign ? -value : value;
}

inline unsigned float_to_half(float value) {
  const unsigned sign = __float_as_uint(value) >> 16 & 0x8000;
  const float size = fabsf(value);
  if (!(size < 65520)) return sign | (size == size ? 0x7C00 : 0x7E00);
  if (size < 0x1p-14f) return sign | (unsigned)__builtin_rintf(size * 0x1p24f);
  const unsigned bits = __float_as_uint(size) - 0x38000000;
  return sign | (bits + 0xFFF + (bits >> 13 & 1)) >> 13;
}

inline unsigned pack_halves(float low, float high) {
  return float_to_half(low) | float_to_half(high) << 16;
}

__attribute__((noinline)) inline void multiply_tiles(float (&sums)[4], uint4 a, unsigned b0,
                                                     unsigned b1) {
  struct Share {
    float words[6][2];  // those of a, then those of b
  } own;
  const unsigned words[6] = {a.x, a.y, a.z, a.w, b0, b1};
  for (int i = 0; i < 12; ++i) own.words[i / 2][i % 2] = half_to_float(words[i / 2] >> i % 2 * 16);
  emulator::send(own);
  const unsigned g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int inner = 0; inner < 8; ++inner) {
    for (int e = 0; e < 4; ++e) {
      const float* left = emulator::sent_by<Share>(4 * g + inner % 4).words[inner / 4 * 2 + e / 2];
      const float* right =
          emulator::sent_by<Share>(4 * (2 * t + e % 2) + inner % 4).words[4 + inner / 4];
      sums[e] += left[0] * right[0] + left[1] * right[1];
    }
  }
}

struct float16 {  // CuPy's, for elementwise kernels
  unsigned short bits;
  operator float() const { return half_to_float(bits); }
};
