// out = x @ weights.T
//
// A SIMD group computes ROWS x COLUMNS outputs. Its lanes take runs of RUN weights in turn.

constexpr int RUN = 4;
const int rows = x_shape[0] * choices;
const int depth = x_shape[1];
const int columns = weights_shape[0] / experts;
const int lane = int(thread_index_in_simdgroup);
const int first_row = int(thread_position_in_grid.z) * ROWS;
const int first_column = int(thread_position_in_grid.y) * COLUMNS;

float sums[ROWS][COLUMNS] = {};
for (int start = lane * RUN; start < depth; start += 32 * RUN) {
  #pragma clang loop unroll(full)
  for (int i = 0; i < RUN; i++) {
    if (start + i < depth) {
      // A tile that hangs over the edge repeats the last column or row, and does not store it.
      float loaded[COLUMNS];
      #pragma clang loop unroll(full)
      for (int c = 0; c < COLUMNS; c++) {
        const size_t column = size_t(expert * columns + min(first_column + c, columns - 1));
        loaded[c] = float(weights[column * depth + start + i]);
      }
      #pragma clang loop unroll(full)
      for (int r = 0; r < ROWS; r++) {
        const size_t row = size_t(min(first_row + r, rows - 1) / choices);
        const float activation = float(x[row * depth + start + i]);
        #pragma clang loop unroll(full)
        for (int c = 0; c < COLUMNS; c++) {
          sums[r][c] = fma(loaded[c], activation, sums[r][c]);
        }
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
