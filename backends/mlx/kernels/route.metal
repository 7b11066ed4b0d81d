// Chooses each row's experts, best first, and gives their weights.
//
// A SIMD group serves one row, and its lanes take the experts in turn. Each round finds the best
// expert that ranks after the last one chosen. Of equal ranks, the lower index comes first.

const int experts = logits_shape[1];
const int top_k = settings[0];
const bool is_softmax = settings[1] != 0;
const bool normalises = settings[2] != 0;
const bool has_bias = settings[3] != 0;
const bool has_scales = settings[4] != 0;
const int lane = int(thread_index_in_simdgroup);
const size_t row = size_t(thread_position_in_grid.y);

constexpr float HIGHEST = 3e38f;
float own_largest = -HIGHEST;
for (int e = lane; e < experts; e += 32) {
  own_largest = max(own_largest, float(logits[row * experts + e]));
}
const float largest = simd_max(own_largest);
float own_mass = 0.0f;
for (int e = lane; e < experts; e += 32) {
  own_mass += precise::exp(float(logits[row * experts + e]) - largest);
}
const float mass = simd_sum(own_mass);

float last_rank = HIGHEST;
int last = -1;
float total = 0.0f;
for (int choice = 0; choice < top_k; choice++) {
  float best_rank = -HIGHEST;
  float best_score = 0.0f;
  int best = experts - 1;  // a row of NaN must still choose an expert that exists
  for (int e = lane; e < experts; e += 32) {
    const float logit = float(logits[row * experts + e]);
    const float score = is_softmax ? precise::divide(precise::exp(logit - largest), mass)
                                   : precise::divide(1.0f, 1.0f + precise::exp(-logit));
    const float rank = has_bias ? score + bias[e] : logit;
    const bool is_left = rank < last_rank || (rank == last_rank && e > last);
    if (is_left && rank > best_rank) {
      best_rank = rank;
      best_score = score;
      best = e;
    }
  }
  last_rank = simd_max(best_rank);
  last = int(simd_min(float(best_rank == last_rank ? best : experts - 1)));
  const float score = simd_sum(best == last ? best_score : 0.0f);
  total += score;
  if (lane == 0) {
    chosen[row * top_k + choice] = uint(last);
    weights[row * top_k + choice] = has_scales ? score * scales[last] : score;
  }
}

if (normalises && lane == 0) {
  for (int choice = 0; choice < top_k; choice++) {
    weights[row * top_k + choice] = precise::divide(weights[row * top_k + choice], total);
  }
}
