// out = x @ weights.T, where a weight is code * scale + bias. With FP4, the code is a 4-bit
// float, the scale is a power of two, and there is no bias.
//
// A SIMD group computes ROWS x COLUMNS outputs. Its lanes take runs of 32 weights in turn,
// which is BITS words of codes and never crosses a group.

const int rows = x_shape[0] * choices;
const int depth = x_shape[1];
const int columns = scales_shape[0] / experts;
const int groups = scales_shape[1];
const int runs = depth / 32;
const int group_shift = ctz(runs / groups);
const int lane = int(thread_index_in_simdgroup);
const int first_row = int(thread_position_in_grid.z) * ROWS;
const int first_column = int(thread_position_in_grid.y) * COLUMNS;

float sums[ROWS][COLUMNS] = {};
for (int run = lane; run < runs; run += 32) {
  uint words[COLUMNS][BITS];
  float scale[COLUMNS];
  float bias[COLUMNS];
  #pragma clang loop unroll(full)
  for (int c = 0; c < COLUMNS; c++) {
    // A tile that hangs over the edge repeats the last column or row, and does not store it.
    const size_t column = size_t(expert * columns + min(first_column + c, columns - 1));
    scale[c] = float(scales[column * groups + (run >> group_shift)]);
    bias[c] = FP4 ? 0.0f : float(biases[column * groups + (run >> group_shift)]);
    if (FP4) {
      scale[c] = ldexp(1.0f, int(scale[c]) - 128);
    }
    #pragma clang loop unroll(full)
    for (int word = 0; word < BITS; word++) {
      words[c][word] = codes[(column * runs + run) * BITS + word];
    }
  }

  #pragma clang loop unroll(full)
  for (int i = 0; i < 32; i++) {
    const int word = i * BITS / 32;
    const int shift = i * BITS % 32;
    float weights[COLUMNS];
    #pragma clang loop unroll(full)
    for (int c = 0; c < COLUMNS; c++) {
      uint code = words[c][word] >> shift;
      if (shift + BITS > 32) {
        code |= words[c][word + 1] << (32 - shift);
      }
      float value = float(code & ((1u << BITS) - 1u));
      if (FP4) {
        // Each hexadecimal digit is twice one of the eight magnitudes.
        const float magnitude = float((0xC8643210u >> (4u * (code & 7u))) & 15u);
        value = (code & 8u) ? -magnitude : magnitude;
      }
      weights[c] = fma(value, scale[c], bias[c]);
    }
    #pragma clang loop unroll(full)
    for (int r = 0; r < ROWS; r++) {
      const size_t row = size_t(min(first_row + r, rows - 1) / choices);
      const float activation = float(x[row * depth + run * 32 + i]);
      #pragma clang loop unroll(full)
      for (int c = 0; c < COLUMNS; c++) {
        sums[r][c] = fma(weights[c], activation, sums[r][c]);
      }
    }
  }
}

#pragma clang loop unroll(full)
for (int r = 0; r < ROWS; r++) {
  #pragma clang loop unroll(full)
  for (int c = 0; c < COLUMNS; c++) {
    const float total = simd_sum(sums[r][c]);
    if (lane == 0 && first_row + r < rows && first_column + c < columns) {
      out[size_t(first_row + r) * columns + first_column + c] = T(total);
    }
  }
}
