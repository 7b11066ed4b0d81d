// Goes before a product's body, with ROWS = 1. The weights are those of all experts, one after the
// other. Each row of x has `choices` rows in the result, one for each expert that it has chosen.

const int experts = sizes[0];
const int choices = chosen_shape[1];
const int expert = int(chosen[thread_position_in_grid.z]);
