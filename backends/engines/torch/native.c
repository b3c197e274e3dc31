/* y = x × weightsᵀ for a few rows of x, reading each weight from memory once.
 *
 * The weights lie in blocks of WIDTH outputs, in the order in which they are read. A block is
 * multiplied by up to ROWS rows at a time, whose sums stay in registers.
 */
#include <stdint.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
enum { VECTORS = 2, WIDTH = VECTORS * LANES, ROWS = 4, GROUP = 64, AHEAD_BYTES = 2048 };
#define INLINE static inline __attribute__((always_inline))
#define EACH(i, count) _Pragma("GCC unroll 8") for (int i = 0; i < (count); i++)

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t Words __attribute__((vector_size(4 * LANES), aligned(4)));
typedef Floats Sums[ROWS][VECTORS];

typedef struct {
  const char *weights;
  const float *x;
  float *y;
  float *scratch; /* for 4 bits: as large as x, and one more for each GROUP */
  int64_t batch, inputs, outputs, bits, adds, threads;
} Product;

const int64_t width = WIDTH;

INLINE void fetch(const char *weights) {
  EACH(line, (4 * WIDTH + 63) / 64) __builtin_prefetch(weights + 64 * line);
}

/* A block holds WIDTH weights for each input. Its halves are read side by side, since two streams
 * of memory are faster than one. If it takes several passes, each fetches a part of the next;
 * with AVX-512, fetching ahead pays in a single pass too. */
INLINE void sum_floats(const Product *p, int64_t block, int64_t row, int rows, Sums y) {
  const int64_t n = p->inputs, passes = (p->batch + ROWS - 1) / ROWS, step = 4 * WIDTH / passes;
  const Floats *w = (const Floats *)p->weights + block * n * VECTORS;
  const char *next = (const char *)(w + n * VECTORS) + row / ROWS * n * step;
  const float *x = p->x + row * n;
  for (int64_t first = 0; first < n / 2; first++) EACH(half, 2) {
    const int64_t i = first + half * (n / 2);
    if (passes > 1 || LANES == 16) fetch(next + (2 * first + half) * step);
    EACH(r, rows) EACH(v, VECTORS) y[r][v] += w[i * VECTORS + v] * x[r * n + i];
  }
  if (n % 2) EACH(r, rows) EACH(v, VECTORS) y[r][v] += w[(n - 1) * VECTORS + v] * x[r * n + n - 1];
}

/* For each GROUP of inputs, a block holds nine words an output: its scale and offset in bfloat16,
 * then eight times eight codes, the first one lowest. */
INLINE void sum_codes(const Product *p, int64_t block, int64_t row, int rows, Sums y) {
  const int64_t n = p->inputs, groups = n / GROUP;
  const int chains = ROWS / rows; /* a lone row would wait for each addition to end */
  const Words *w = (const Words *)p->weights + block * groups * 9 * VECTORS;
  const float *x = p->scratch + row * n, *sums = p->scratch + p->batch * n + row * groups;
  for (int64_t group = 0; group < groups; group++, x += GROUP) {
    const Words *scales = w;
    Sums part = {0};
    for (int i = 0; w += VECTORS, i < GROUP; i += 8) {
      fetch((const char *)w + AHEAD_BYTES);
      EACH(k, 8) EACH(v, VECTORS) {
        Floats code = __builtin_convertvector(w[v] >> k / 4 * 16 & 15 << k % 4 * 4, Floats);
        EACH(r, rows) part[r + k % chains * rows][v] += code * x[r * n + i + k];
      }
    }
    EACH(r, rows) EACH(v, VECTORS) {
      Floats scale = (Floats)(scales[v] << 16), offset = (Floats)(scales[v] & -65536);
      EACH(chain, chains - 1) part[r][v] += part[r + (chain + 1) * rows][v];
      y[r][v] += scale * part[r][v] + (offset - 8 * scale) * sums[r * groups + group];
    }
  }
}

/* A code is masked where it lies in its half of a word, so its input is divided to make up for
 * that. After the inputs comes the sum of each group, for the offsets. */
static void prepare_for_codes(const Product *p) {
  Floats divided;
  for (int lane = 0; lane < LANES; lane++) divided[lane] = 1.0f / (1 << lane % 4 * 4);
  const Floats *x = (const Floats *)p->x;
  Floats *out = (Floats *)p->scratch;
  for (int64_t group = 0; group < p->batch * p->inputs / GROUP; group++) {
    Floats lanes = {0};
    for (int i = 0; i < GROUP; i += LANES) lanes += *x, *out++ = *x++ * divided;
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++) sum += lanes[lane];
    p->scratch[p->batch * p->inputs + group] = sum;
  }
}

/* A function for each number of rows, so that each has all the registers. */
#define TILE(sum, rows)                                                                  \
  static void sum##rows(const Product *p, int64_t block, int64_t row) {                  \
    Sums y = {0};                                                                        \
    sum(p, block, row, rows, y);                                                         \
    EACH(r, rows) EACH(v, VECTORS) {                                                     \
      Floats *out = (Floats *)(p->y + (row + r) * p->outputs + block * WIDTH) + v;       \
      *out = p->adds ? *out + y[r][v] : y[r][v];                                         \
    }                                                                                    \
  }
#define TILES(sum)                                                                       \
  TILE(sum, 1) TILE(sum, 2) TILE(sum, 3) TILE(sum, 4)                                    \
  static const Tile sum##_tiles[ROWS] = {sum##1, sum##2, sum##3, sum##4};
typedef void (*Tile)(const Product *, int64_t, int64_t);
TILES(sum_floats)
TILES(sum_codes)

void multiply(const Product *p) {
  const Tile *tiles = p->bits == 4 ? sum_codes_tiles : sum_floats_tiles;
  if (p->bits == 4) prepare_for_codes(p);
#pragma omp parallel for schedule(static) num_threads(p->threads)
  for (int64_t block = 0; block < p->outputs / WIDTH; block++)
    for (int64_t row = 0; row < p->batch; row += ROWS)
      tiles[(p->batch - row < ROWS ? p->batch - row : ROWS) - 1](p, block, row);
}
