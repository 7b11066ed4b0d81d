// out = residual + the weighted sum of each row's results, in the order of its choices.
//
// A thread computes one element.

const int choices = results_shape[1];
const int width = results_shape[2];
const int column = int(thread_position_in_grid.x);
const size_t row = size_t(thread_position_in_grid.y);

if (column < width) {
  float total = HAS_RESIDUAL ? float(residual[row * width + column]) : 0.0f;
  for (int choice = 0; choice < choices; choice++) {
    const size_t pair = row * choices + choice;
    total = fma(weights[pair], float(results[pair * width + column]), total);
  }
  out[row * width + column] = T(total);
}
