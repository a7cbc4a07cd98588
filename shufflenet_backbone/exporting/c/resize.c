/* Fitting an image to the input, as shufflenet_runtime.resizing does. RESIZING names the way. */

enum { Stretch, Squash, CentreCrop };
#define ROW_VALUES (3 * MODEL_WIDTH)
#define INLINE static inline __attribute__((always_inline))

/* The old pixels that make one new row or column: from `start`, three runs, each with its end and its weight. */
typedef struct { int start, ends[3]; float weights[3]; } span;

typedef struct {
    span columns[MODEL_WIDTH];
    union { int32_t whole[2][ROW_VALUES]; float real[ROW_VALUES]; } rows;
} resize_scratch;

/* One side of the part of the image that is used. Blocks of pixels are averaged before they are sampled. */
typedef struct { int offset, blocks, block, fitted, averaged; } axis;

static int least(int a, int b) { return a < b ? a : b; }

static span span_of(axis side, int place) {
    double step = (double)side.blocks / side.fitted;
    if (side.averaged) {
        double from = place * step, to = place + 1 < side.fitted ? from + step : side.blocks;
        int first = (int)from, whole = (int)to > first ? (int)to : first + 1;
        return (span){first, {first + 1, whole, least(whole + (to > whole), side.blocks)},
                      {(first + 1 - from) / step, 1 / step, (to - whole) / step}};
    }
    float centre = __builtin_fmin(__builtin_fmax((place + 0.5) * step - 0.5, 0), side.blocks - 1);
    int first = (int)centre, start = side.offset + first * side.block, next = start + side.block;
    int end = next + (first + 1 < side.blocks ? side.block : 0);
    return (span){start, {next, end, end}, {(1 - (centre - first)) / side.block, (centre - first) / side.block, 0}};
}

static void choose_axes(const model_image *image, axis *across, axis *down) {
    *across = (axis){0, image->width, 1, MODEL_WIDTH, RESIZING == Squash && image->width > MODEL_WIDTH};
    *down = (axis){0, image->height, 1, MODEL_HEIGHT, RESIZING == Squash && image->height > MODEL_HEIGHT};
    if (RESIZING != CentreCrop || (image->width == MODEL_WIDTH && image->height == MODEL_HEIGHT)) return;
    double scale = CROP_SHARE * __builtin_fmin((double)image->width / MODEL_WIDTH, (double)image->height / MODEL_HEIGHT);
    for (axis *side = across; side; side = side == across ? down : NULL) {
        int kept = least(__builtin_fmax(__builtin_rint(side->fitted * scale), 1), side->blocks);
        side->offset = (side->blocks - kept) / 2;
        side->blocks = kept;
    }
    while (across->blocks / 2 >= MODEL_WIDTH && down->blocks / 2 >= MODEL_HEIGHT) {
        across->blocks /= 2, down->blocks /= 2;
        across->block *= 2, down->block *= 2;
    }
}

/* What shows through transparency: white, or black behind light ink. It is -1 if alpha is not in use. */
static int ground_of(const model_image *image) {
    uint64_t opacity = 0, dark = 0;
    int blank = image->format == MODEL_RGBA;
    for (int y = 0; image->format == MODEL_RGBA && y < image->height; y++) {
        const uint8_t *pixel = image->pixels + y * image->stride;
        for (int x = 0; x < image->width; x++, pixel += 4) {
            opacity += pixel[3];
            for (int c = 0; c < 3; c++) blank &= pixel[c] == image->pixels[c];
            dark += least(least(pixel[0], pixel[1]), pixel[2]) < LIGHT_INK ? pixel[3] : 0;
        }
    }
    if (opacity == 0) return blank ? 255 : -1;
    if (opacity == (uint64_t)255 * image->width * image->height) return -1;
    return dark > LEAST_DARK_SHARE * opacity ? 255 : 0;
}

INLINE int colour_at(const uint8_t *row, int x, int channel, int format, int ground) {
    if (format == MODEL_GREY) return row[x];
    if (format != MODEL_RGBA) return row[3 * x + (format == MODEL_BGR ? 2 - channel : channel)];
    int colour = row[4 * x + channel], alpha = row[4 * x + 3];
    return ground < 0 ? colour : (colour * alpha + ground * (255 - alpha) + 127) / 255;
}

/* Two taps each way, in OpenCV's fixed point, so that the network sees the very pixels that it was scored on. */
INLINE void sample(const model_image *image, axis down, int format, int ground, resize_scratch *scratch, uint8_t *out) {
    for (int y = 0; y < MODEL_HEIGHT; y++, out += ROW_VALUES) {
        span rows = span_of(down, y);
        for (int tap = 0; tap < 2; tap++) {
            const uint8_t *row = image->pixels + (rows.ends[tap] - 1) * image->stride;
            for (int x = 0; x < MODEL_WIDTH; x++) {
                const span *columns = &scratch->columns[x];
                int second = __builtin_rintf(2048 * columns->weights[1]);
                for (int c = 0; c < 3; c++)
                    scratch->rows.whole[tap][3 * x + c] = colour_at(row, columns->start, c, format, ground) * (2048 - second) +
                                                          colour_at(row, columns->ends[1] - 1, c, format, ground) * second;
            }
        }
        int lower = __builtin_rintf(2048 * rows.weights[1]), upper = 2048 - lower;
        for (int i = 0; i < ROW_VALUES; i++)
            out[i] = ((upper * (scratch->rows.whole[0][i] >> 4) >> 16) + (lower * (scratch->rows.whole[1][i] >> 4) >> 16) + 2) >> 2;
    }
}

INLINE void add_row(const uint8_t *row, float weight, int format, int ground, resize_scratch *scratch) {
    for (int x = 0; x < MODEL_WIDTH; x++) {
        const span *columns = &scratch->columns[x];
        for (int run = 0, at = columns->start; run < 3; run++) {
            int sums[3] = {0, 0, 0};
            for (; at < columns->ends[run]; at++)
                for (int c = 0; c < 3; c++) sums[c] += colour_at(row, at, c, format, ground);
            for (int c = 0; c < 3; c++) scratch->rows.real[3 * x + c] += weight * columns->weights[run] * sums[c];
        }
    }
}

INLINE void average(const model_image *image, axis down, int format, int ground, resize_scratch *scratch, uint8_t *out) {
    for (int y = 0; y < MODEL_HEIGHT; y++, out += ROW_VALUES) {
        span rows = span_of(down, y);
        for (int i = 0; i < ROW_VALUES; i++) scratch->rows.real[i] = 0.5f;
        for (int run = 0, at = rows.start; run < 3; run++)
            for (; at < rows.ends[run]; at++) add_row(image->pixels + at * image->stride, rows.weights[run], format, ground, scratch);
        for (int i = 0; i < ROW_VALUES; i++) out[i] = least(scratch->rows.real[i], 255);
    }
}

INLINE void resize_from(const model_image *image, int format, resize_scratch *scratch, uint8_t *out) {
    axis across, down;
    choose_axes(image, &across, &down);
    for (int x = 0; x < MODEL_WIDTH; x++) scratch->columns[x] = span_of(across, x);
    if (across.averaged || down.averaged || across.block > 1) average(image, down, format, ground_of(image), scratch, out);
    else sample(image, down, format, ground_of(image), scratch, out);
}

/* A copy of the loops for each format keeps that choice out of them. */
static void resize(const model_image *image, resize_scratch *scratch, uint8_t *out) {
    switch (image->format) {
    case MODEL_RGB: resize_from(image, MODEL_RGB, scratch, out); break;
    case MODEL_BGR: resize_from(image, MODEL_BGR, scratch, out); break;
    case MODEL_RGBA: resize_from(image, MODEL_RGBA, scratch, out); break;
    default: resize_from(image, MODEL_GREY, scratch, out);
    }
}
