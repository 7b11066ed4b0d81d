// The short convolution, and the rings after the pass. A source is a row of the rings, or after
// those a row of x.
//
// A thread computes one element: of the results in the first rows of the grid, then of the rings.

const int rows = x_shape[0];
const int width = x_shape[1];
const int taps = weights_shape[0];
const int held_rows = history_shape[0] * history_shape[1];
const int column = int(thread_position_in_grid.x);
const int row = int(thread_position_in_grid.y);

if (column < width && row < rows) {
  float total = HAS_BIAS ? bias[column] : 0.0f;
  for (int tap = 0; tap < taps; tap++) {
    const int source = windows[row * taps + tap];
    const float input = source < held_rows ? history[size_t(source) * width + column]
                                           : float(x[size_t(source - held_rows) * width + column]);
    total = fma(weights[tap * width + column], input, total);
  }
  if (SILU) {
    total = precise::divide(total, 1.0f + precise::exp(-total));
  }
  out[size_t(row) * width + column] = T(total);
} else if (column < width) {
  const int source = next_sources[row - rows];
  next_history[size_t(row - rows) * width + column] =
      source < held_rows ? history[size_t(source) * width + column]
                         : float(x[size_t(source - held_rows) * width + column]);
}
