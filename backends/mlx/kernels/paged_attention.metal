// Attention for rows that each have their own keys, read where they lie in the arena.
//
// A threadgroup serves one head of one row. Its SPLITS SIMD groups take the keys in turn, each
// with a running softmax, and are then merged in order. A lane holds PER_LANE elements of a head.

const int heads = queries_shape[1];
const int dim = queries_shape[2];
const int key_heads = keys_shape[1];
const int lane = int(thread_index_in_simdgroup);
const int split = int(simdgroup_index_in_threadgroup);
const int head = int(threadgroup_position_in_grid.y);
const int row = int(threadgroup_position_in_grid.z);

const int position = extents[4 * row];
const int first_key = extents[4 * row + 1];
const int end_key = extents[4 * row + 2];
const int page_zero = extents[4 * row + 3];  // where in `slots` its page 0 would be
const size_t query_start = (size_t(row) * heads + head) * dim;
const size_t head_start = size_t(head / (heads / key_heads)) * keys_shape[2];

float query[PER_LANE];
float mixed[PER_LANE];
for (int i = 0; i < PER_LANE; i++) {
  const int element = lane + 32 * i;
  query[i] = element < dim ? float(queries[query_start + element]) * scale[0] : 0.0f;
  mixed[i] = 0.0f;
}

constexpr float LOWEST = -1e30f;  // finite, since fast::exp need not handle infinities
float largest = LOWEST;
float mass = 0.0f;
if (HAS_SINKS && split == 0) {
  largest = float(sinks[head]);
  mass = 1.0f;
}
for (int key = first_key + split; key < end_key; key += SPLITS) {
  const size_t slot = size_t(slots[page_zero + key / PAGE]);
  const size_t start = (head_start + slot * PAGE + key % PAGE) * dim;
  float partial = 0.0f;
  for (int i = 0; i < PER_LANE; i++) {
    if (lane + 32 * i < dim) {
      partial = fma(query[i], float(keys[start + lane + 32 * i]), partial);
    }
  }
  float score = simd_sum(partial);
  if (HAS_BIAS) {
    const int reach = bias_shape[1] / 2;
    score += float(bias[head * bias_shape[1] + reach + clamp(key - position, -reach, reach)]);
  }

  const float new_largest = max(largest, score);
  const float decay = fast::exp(largest - new_largest);
  const float weight = fast::exp(score - new_largest);
  largest = new_largest;
  mass = fma(mass, decay, weight);
  for (int i = 0; i < PER_LANE; i++) {
    if (lane + 32 * i < dim) {
      mixed[i] = fma(mixed[i], decay, weight * float(values[start + lane + 32 * i]));
    }
  }
}

threadgroup float largest_of[SPLITS];
threadgroup float mass_of[SPLITS];
threadgroup float mixed_of[SPLITS][32 * PER_LANE];
if (lane == 0) {
  largest_of[split] = largest;
  mass_of[split] = mass;
}
for (int i = 0; i < PER_LANE; i++) {
  mixed_of[split][lane + 32 * i] = mixed[i];
}
threadgroup_barrier(mem_flags::mem_threadgroup);

const int used_splits = min(end_key - first_key, int(SPLITS));
for (int element = 32 * split + lane; element < dim; element += 32 * SPLITS) {
  float overall = LOWEST;
  for (int s = 0; s < used_splits; s++) {
    overall = max(overall, largest_of[s]);
  }
  float total_mass = 0.0f;
  float total = 0.0f;
  for (int s = 0; s < used_splits; s++) {
    const float share = fast::exp(largest_of[s] - overall);
    total_mass = fma(mass_of[s], share, total_mass);
    total = fma(mixed_of[s][element], share, total);
  }
  out[query_start + element] = T(total / total_mass);
}
