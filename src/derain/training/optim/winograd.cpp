// 3x3 convolutions and their gradients by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), which takes a
// quarter of the multiplications. Images are N x H x W x C floats, and channel counts are multiples of LANES,
// the vector width in floats, which the compiler command defines.
#include <algorithm>
#include <vector>

typedef float Lanes __attribute__((vector_size(4 * LANES), aligned(4)));
constexpr int POINTS = 36, TILES_PER_GROUP = 48;

struct Shape {
    int count, height, width, inputs, outputs;
};
struct Tile {
    long first_row;
    int top, left;
};

static inline Lanes& get_lanes(const float* address) { return *(Lanes*)address; }

// The three transforms along one axis, and the transposes that backpropagate through two of them.
static inline void input_to_points(const Lanes* d, Lanes* v) {
    Lanes a = d[4] - 4 * d[2], b = d[3] - 4 * d[1], c = d[4] - d[2], e = 2 * (d[3] - d[1]);
    v[0] = 4 * d[0] - 5 * d[2] + d[4], v[1] = a + b, v[2] = a - b;
    v[3] = c + e, v[4] = c - e, v[5] = 4 * d[1] - 5 * d[3] + d[5];
}
static inline void points_to_input(const Lanes* v, Lanes* d) {
    Lanes a = v[1] + v[2], b = v[1] - v[2], c = v[3] + v[4], e = v[3] - v[4];
    d[0] = 4 * v[0], d[1] = 4 * (v[5] - b) - 2 * e, d[2] = -5 * v[0] - 4 * a - c;
    d[3] = b + 2 * e - 5 * v[5], d[4] = v[0] + a + c, d[5] = v[5];
}
static inline void points_to_output(const Lanes* m, Lanes* y) {
    Lanes a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], e = m[3] - m[4];
    y[0] = m[0] + a + c, y[1] = b + 2 * e, y[2] = a + 4 * c, y[3] = b + 8 * e + m[5];
}
static inline void output_to_points(const Lanes* y, Lanes* m) {
    Lanes a = y[0] + y[2], b = y[1] + y[3], c = y[0] + 4 * y[2], e = 2 * y[1] + 8 * y[3];
    m[0] = y[0], m[1] = a + b, m[2] = a - b, m[3] = c + e, m[4] = c - e, m[5] = y[3];
}

template <int FROM, int TO, void (*transform_1d)(const Lanes*, Lanes*), class Read, class Write>
static inline void transform(Read read, Write write) {
    Lanes columns[TO][FROM], from[FROM], to[TO];
    for (int y = 0; y < FROM; y++) {
#pragma GCC unroll 6
        for (int x = 0; x < FROM; x++) from[x] = read(y, x);
        transform_1d(from, to);
#pragma GCC unroll 6
        for (int x = 0; x < TO; x++) columns[x][y] = to[x];
    }
    for (int x = 0; x < TO; x++) {
        transform_1d(columns[x], to);
#pragma GCC unroll 6
        for (int y = 0; y < TO; y++) write(y, x, to[y]);
    }
}

// One block of c = a b, or of c += a b, held in registers. `a` has explicit strides, so it can be transposed.
template <int ROWS, int VECTORS, bool ADD>
static inline void multiply_block(const float* a, int row_stride, int column_stride, const float* b, float* c,
                                  int depth, int width) {
    Lanes sums[ROWS][VECTORS];
#pragma GCC unroll 12
    for (int i = 0; i < ROWS * VECTORS; i++)
        sums[i / VECTORS][i % VECTORS] =
            ADD ? get_lanes(c + i / VECTORS * width + i % VECTORS * LANES) : Lanes{};
    for (int k = 0; k < depth; k++, a += column_stride, b += width)
#pragma GCC unroll 12
        for (int i = 0; i < ROWS * VECTORS; i++)
            sums[i / VECTORS][i % VECTORS] +=
                a[i / VECTORS * row_stride] * get_lanes(b + i % VECTORS * LANES);
#pragma GCC unroll 12
    for (int i = 0; i < ROWS * VECTORS; i++)
        get_lanes(c + i / VECTORS * width + i % VECTORS * LANES) = sums[i / VECTORS][i % VECTORS];
}

// Rows are processed in pairs, so an odd `rows` accesses one extra row.
template <bool ADD, int VECTORS = 2>
static void multiply(const float* a, int row_stride, int column_stride, const float* b, float* c, int rows,
                     int depth, int width, int x = 0) {
    constexpr int ROWS = 12 / VECTORS;
    for (; x + VECTORS * LANES <= width; x += VECTORS * LANES) {
        int y = 0;
        for (; y + ROWS <= rows; y += ROWS)
            multiply_block<ROWS, VECTORS, ADD>(a + y * row_stride, row_stride, column_stride, b + x,
                                               c + y * width + x, depth, width);
        for (; y < rows; y += 2)
            multiply_block<2, VECTORS, ADD>(a + y * row_stride, row_stride, column_stride, b + x,
                                            c + y * width + x, depth, width);
    }
    if (x < width) multiply<ADD, 1>(a, row_stride, column_stride, b, c, rows, depth, width, x);
}

// A matrix of tiles by channels for each point. The padding keeps the matrices out of each other's cache
// sets.
struct Points {
    int channels, stride;
    std::vector<float> storage;
    float* values;
    Points(int channels)
        : channels(channels), stride(TILES_PER_GROUP * channels + 16), storage(POINTS * stride + 16) {
        values = (float*)(((size_t)storage.data() + 63) & ~size_t(63));
    }
    float* operator[](int point) { return values + point * stride; }
    Lanes& operator()(int y, int x, int tile, int channel) {
        return get_lanes((*this)[6 * y + x] + tile * channels + channel);
    }
};

template <class Callback>
static void for_each_group(Shape s, Callback callback) {
    std::vector<Tile> tiles;
    for (long n = 0; n < s.count; n++)
        for (int top = 0; top < s.height; top += 4)
            for (int left = 0; left < s.width; left += 4) tiles.push_back({n * s.height, top, left});
    for (size_t first = 0; first < tiles.size(); first += TILES_PER_GROUP)
        callback(&tiles[first], (int)std::min<size_t>(TILES_PER_GROUP, tiles.size() - first));
}

// Calls callback(tile, channel, contains, get_offset): whether a tile's pixel is in the image, and its
// offset.
template <int SIZE, class Callback>
static inline void for_each_tile(Shape s, const Tile* tiles, int count, int channels, Callback callback) {
    for (int t = 0; t < count; t++) {
        int top = tiles[t].top - (SIZE == 6), left = tiles[t].left - (SIZE == 6);
        long corner = ((tiles[t].first_row + top) * s.width + left) * channels,
             row = (long)s.width * channels;
        bool is_inside = top >= 0 && left >= 0 && top + SIZE <= s.height && left + SIZE <= s.width;
        auto contains = [=](int y, int x) {
            return unsigned(top + y) < unsigned(s.height) && unsigned(left + x) < unsigned(s.width);
        };
        for (int c = 0; c < channels; c += LANES) {
            auto get_offset = [=](int y, int x) { return corner + y * row + x * channels + c; };
            is_inside ? callback(
                            t, c, [](int, int) { return true; }, get_offset)
                      : callback(t, c, contains, get_offset);
        }
    }
}

static void transform_input(Shape s, const Tile* tiles, int count, const float* input, Points& points) {
    for_each_tile<6>(s, tiles, count, s.inputs, [&](int t, int c, auto contains, auto get_offset) {
        transform<6, 6, input_to_points>(
            [&](int y, int x) { return contains(y, x) ? get_lanes(input + get_offset(y, x)) : Lanes{}; },
            [&](int y, int x, Lanes v) { points(y, x, t, c) = v; });
    });
}

// `kernels` is 36 x inputs x outputs.
extern "C" void forward(Shape s, const float* input, const float* kernels, const float* bias, float* output) {
    Points input_points(s.inputs), output_points(s.outputs);
    for_each_group(s, [&](const Tile* tiles, int count) {
        transform_input(s, tiles, count, input, input_points);
        for (int p = 0; p < POINTS; p++)
            multiply<false>(input_points[p], s.inputs, 1, kernels + p * s.inputs * s.outputs,
                            output_points[p], count, s.inputs, s.outputs);
        for_each_tile<4>(s, tiles, count, s.outputs, [&](int t, int c, auto contains, auto get_offset) {
            transform<6, 4, points_to_output>([&](int y, int x) { return output_points(y, x, t, c); },
                                              [&](int y, int x, Lanes v) {
                                                  if (contains(y, x))
                                                      get_lanes(output + get_offset(y, x)) =
                                                          v + get_lanes(bias + c);
                                              });
        });
    });
}

// `transposed` is 36 x outputs x inputs. The gradients are added to `grad_input`, `grad_kernels` and
// `grad_bias`.
extern "C" void backward(Shape s, const float* input, const float* transposed, const float* grad_output,
                         float* grad_input, float* grad_kernels, float* grad_bias) {
    Points input_points(s.inputs), output_points(s.outputs);
    for_each_group(s, [&](const Tile* tiles, int count) {
        transform_input(s, tiles, count, input, input_points);
        for_each_tile<4>(s, tiles, count, s.outputs, [&](int t, int c, auto contains, auto get_offset) {
            transform<4, 6, output_to_points>(
                [&](int y, int x) {
                    return contains(y, x) ? get_lanes(grad_output + get_offset(y, x)) : Lanes{};
                },
                [&](int y, int x, Lanes v) { output_points(y, x, t, c) = v; });
            get_lanes(grad_bias + c) += output_points(1, 1, t, c);  // that point is the tile's sum
        });
        for (int p = 0; p < POINTS; p++) {
            int start = p * s.inputs * s.outputs;
            multiply<true>(input_points[p], 1, s.inputs, output_points[p], grad_kernels + start, s.inputs,
                           count, s.outputs);
            multiply<false>(output_points[p], s.outputs, 1, transposed + start, input_points[p], count,
                            s.outputs, s.inputs);
        }
        for_each_tile<6>(s, tiles, count, s.inputs, [&](int t, int c, auto contains, auto get_offset) {
            transform<6, 6, points_to_input>([&](int y, int x) { return input_points(y, x, t, c); },
                                             [&](int y, int x, Lanes v) {
                                                 if (contains(y, x))
                                                     get_lanes(grad_input + get_offset(y, x)) += v;
                                             });
        });
    });
}
