// The gated delta rule, and the states and journals after the pass. A source is a row of the
// journals, or after those a row of the pass.
//
// A SIMD group takes one segment through its positions, for COLUMNS values of one head. It keeps
// their part of the state in registers, where a lane has PER_LANE of the keys' dimensions.

const int key_heads = sizes[0];
const bool is_tiled = sizes[1] != 0;
const int heads = states_shape[1];
const int value_dim = states_shape[3];
constexpr int key_dim = 32 * PER_LANE;
const int qkv_width = qkv_shape[1];
const int ring_length = journals_shape[1];
const int width = journals_shape[2];
const int held_rows = journals_shape[0] * ring_length;

const int lane = int(thread_index_in_simdgroup);
const int first_value = int(thread_position_in_grid.y) * COLUMNS;  // among those of all heads
const int segment = int(thread_position_in_grid.z);
const int head = first_value / value_dim;
const int key_head = is_tiled ? head % key_heads : head / (heads / key_heads);
const int query_column = key_head * key_dim + lane;
const int key_column = key_heads * key_dim + query_column;
const int value_column = 2 * key_heads * key_dim + first_value;
const size_t state_start = (size_t(segment) * heads * value_dim + first_value) * key_dim + lane;

#define INPUT(source, column)                                                              \
  ((source) < held_rows   ? journals[size_t(source) * width + (column)]                    \
   : (column) < qkv_width ? float(qkv[size_t((source) - held_rows) * qkv_width + (column)]) \
                          : float(ba[((source) - held_rows) * 2 * heads + (column) - qkv_width]))

float state[COLUMNS][PER_LANE];
for (int c = 0; c < COLUMNS; c++) {
  for (int i = 0; i < PER_LANE; i++) {
    state[c][i] = states[state_start + c * key_dim + 32 * i];
  }
}

const int first_step = extents[3 * segment];
const int first_tentative_step = extents[3 * segment + 1];
const int end_step = extents[3 * segment + 2];
for (int step = first_step; step <= end_step; step++) {
  if (step == first_tentative_step) {
    for (int c = 0; c < COLUMNS; c++) {
      for (int i = 0; i < PER_LANE; i++) {
        next_states[state_start + c * key_dim + 32 * i] = state[c][i];
      }
    }
  }
  if (step == end_step) {
    break;
  }

  const int source = sources[step];
  float query[PER_LANE];
  float key[PER_LANE];
  float query_squares = 0.0f;
  float key_squares = 0.0f;
  for (int i = 0; i < PER_LANE; i++) {
    query[i] = INPUT(source, query_column + 32 * i);
    key[i] = INPUT(source, key_column + 32 * i);
    query_squares = fma(query[i], query[i], query_squares);
    key_squares = fma(key[i], key[i], key_squares);
  }
  const float query_scale = precise::rsqrt((simd_sum(query_squares) + epsilon[0]) * key_dim);
  const float key_scale = precise::rsqrt(simd_sum(key_squares) + epsilon[0]);

  const float b = INPUT(source, qkv_width + head);
  const float a = INPUT(source, qkv_width + heads + head) + time_bias[head];
  const float strength = precise::divide(1.0f, 1.0f + precise::exp(-b));
  const float softplus = max(a, 0.0f) + precise::log(1.0f + precise::exp(min(a, -a)));
  const float decay = precise::exp(decay_rates[head] * softplus);

  for (int c = 0; c < COLUMNS; c++) {
    float recalled = 0.0f;
    for (int i = 0; i < PER_LANE; i++) {
      state[c][i] *= decay;
      recalled = fma(state[c][i], key[i], recalled);
    }
    const float value = INPUT(source, value_column + c);
    const float error = fma(simd_sum(recalled), -key_scale, value);
    const float update = strength * error * key_scale;
    float partial = 0.0f;
    for (int i = 0; i < PER_LANE; i++) {
      state[c][i] = fma(update, key[i], state[c][i]);
      partial = fma(state[c][i], query[i], partial);
    }
    const float result = simd_sum(partial) * query_scale;
    if (lane == 0 && source >= held_rows) {
      out[size_t(source - held_rows) * heads * value_dim + first_value + c] = T(result);
    }
  }
}

// All the threads of a segment share the copying of its journal.
const int threads = 32 * heads * value_dim / COLUMNS;
for (int row = segment * ring_length; row < (segment + 1) * ring_length; row++) {
  for (int column = 32 * first_value / COLUMNS + lane; column < width; column += threads) {
    next_journals[size_t(row) * width + column] = INPUT(next_sources[row], column);
  }
}
#undef INPUT
