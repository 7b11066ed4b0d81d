// Goes before a product's body: all rows take the same matrix.

constexpr int experts = 1;
constexpr int choices = 1;
constexpr int expert = 0;
