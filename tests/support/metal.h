// Enough of Metal for scalar kernels to run on a CPU. A thread is a coroutine, which stops at each
// SIMD reduction and barrier. A SIMD group runs on until its next barrier, so a missing one shows.

#include <algorithm>
#include <bit>
#include <cmath>
#include <coroutine>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <vector>

using std::clamp, std::fma, std::ldexp, std::max, std::min;
using uint = unsigned;
using float16_t = _Float16;

struct uint3 {
  uint x, y, z;
};

struct bfloat16_t {
  uint16_t bits;

  explicit bfloat16_t(float value) {
    const uint32_t wide = std::bit_cast<uint32_t>(value);
    bits = std::isnan(value) ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return std::bit_cast<float>(uint32_t(bits) << 16); }
};

namespace fast {
inline float exp(float x) { return std::exp(x); }
}

namespace precise {
inline float exp(float x) { return std::exp(x); }
inline float log(float x) { return std::log(x); }
inline float rsqrt(float x) { return 1 / std::sqrt(x); }
inline float divide(float x, float y) { return x / y; }
}

inline int ctz(int x) { return std::countr_zero(uint(x)); }

enum class mem_flags { mem_threadgroup };

namespace simt {

constexpr uint LANES = 32;
constexpr uint MAX_THREADS = 1024;

struct Memory {
  void* data;
  size_t bytes;
};

template <typename T>
struct Buffer {
  Memory memory;

  Buffer(Memory memory) : memory(memory) {}
  T& operator[](size_t index) const {
    if (index >= memory.bytes / sizeof(T)) throw std::runtime_error("an index is out of bounds");
    return static_cast<T*>(memory.data)[index];
  }
};

// What a thread waits for.
enum class Stop { sum, max, min, barrier, end };

struct Task {
  struct promise_type {
    Stop stop = Stop::end;
    float value = 0;

    Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() { stop = Stop::end; }
    void unhandled_exception() { throw; }
  };
  std::coroutine_handle<promise_type> handle;
};

struct Meeting {
  Stop stop;
  float value;
  Task::promise_type* thread = nullptr;

  bool await_ready() { return false; }
  void await_suspend(std::coroutine_handle<Task::promise_type> handle) {
    thread = &handle.promise();
    thread->stop = stop;
    thread->value = value;
  }
  float await_resume() { return thread->value; }
};

struct Attributes {
  uint3 thread_position_in_grid;
  uint3 threadgroup_position_in_grid;
  uint thread_index_in_simdgroup;
  uint simdgroup_index_in_threadgroup;
};

inline float combine(Stop stop, float x, float y) {
  if (stop == Stop::sum) return x + y;
  return stop == Stop::max ? std::fmax(x, y) : std::fmin(x, y);
}

inline Stop run_simdgroup(const Task* lanes) {
  while (true) {
    float values[LANES];
    for (uint lane = 0; lane < LANES; lane++) {
      lanes[lane].handle.resume();
      values[lane] = lanes[lane].handle.promise().value;
      if (lanes[lane].handle.promise().stop != lanes[0].handle.promise().stop) {
        throw std::runtime_error("the lanes of a SIMD group diverge");
      }
    }
    const Stop stop = lanes[0].handle.promise().stop;
    if (stop == Stop::barrier || stop == Stop::end) return stop;
    for (uint half = LANES / 2; half; half /= 2) {
      for (uint lane = 0; lane < half; lane++) {
        values[lane] = combine(stop, values[lane], values[lane + half]);
      }
    }
    for (uint lane = 0; lane < LANES; lane++) lanes[lane].handle.promise().value = values[0];
  }
}

template <typename Kernel>
void run_threadgroup(uint3 at, uint3 size, Kernel kernel) {
  std::vector<Task> threads;
  for (uint index = 0; index < size.x * size.y * size.z; index++) {
    const uint3 in_grid = {
        at.x * size.x + index % size.x,
        at.y * size.y + index / size.x % size.y,
        at.z * size.z + index / size.x / size.y};
    threads.push_back(kernel(Attributes{in_grid, at, index % LANES, index / LANES}));
  }
  for (Stop stop = Stop::barrier; stop != Stop::end;) {
    stop = run_simdgroup(&threads[0]);
    for (size_t first = LANES; first < threads.size(); first += LANES) {
      if (run_simdgroup(&threads[first]) != stop) throw std::runtime_error("a barrier is skipped");
    }
  }
  for (Task& thread : threads) thread.handle.destroy();
}

// Returns what went wrong, if anything did.
template <typename Kernel>
const char* dispatch(uint3 grid, uint3 size, Kernel kernel) {
  const uint threads = size.x * size.y * size.z;
  if (threads % LANES || threads > MAX_THREADS) return "a threadgroup has a bad size";
  if (grid.x % size.x || grid.y % size.y || grid.z % size.z) return "a threadgroup is partial";
  try {
    for (uint z = 0; z < grid.z / size.z; z++)
      for (uint y = 0; y < grid.y / size.y; y++)
        for (uint x = 0; x < grid.x / size.x; x++) run_threadgroup({x, y, z}, size, kernel);
  } catch (const std::runtime_error& fault) {
    static char message[80];
    std::snprintf(message, sizeof message, "%s", fault.what());
    return message;
  }
  return nullptr;
}

}  // namespace simt

#define threadgroup static
#define simd_sum(value) (co_await simt::Meeting{simt::Stop::sum, value})
#define simd_max(value) (co_await simt::Meeting{simt::Stop::max, value})
#define simd_min(value) (co_await simt::Meeting{simt::Stop::min, value})
#define threadgroup_barrier(flags) (co_await simt::Meeting{simt::Stop::barrier, float(int(flags))})
