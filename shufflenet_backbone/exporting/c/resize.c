/* Fitting an image to the input, as shufflenet_runtime.images.resizing does. RESIZING names the way. */

enum { Stretch, SmoothStretch, Squash, CentreCrop };
enum { CHUNK = 512 }; /* old pixels of a row that are mixed at a time */
#define ROW_VALUES (3 * MODEL_WIDTH)
#define INLINE static inline __attribute__((always_inline))

/* Three colours, and a lane that is ignored. */
typedef float real_pixel __attribute__((vector_size(16), aligned(4)));
typedef int32_t whole_pixel __attribute__((vector_size(16), aligned(4)));
typedef uint8_t byte_pixel __attribute__((vector_size(4), aligned(1)));

/* The old pixels that make one new row or column: from `start`, three runs, each with its end and its weight. */
typedef struct { int start, ends[3]; float weights[3]; } span;

typedef struct {
    span columns[MODEL_WIDTH];
    int16_t second_weights[MODEL_WIDTH]; /* in 2048ths */
    union {
        struct { int32_t upper[ROW_VALUES + 1], lower[ROW_VALUES + 1]; } sampled;
        struct { float old[3 * CHUNK + 1], new[ROW_VALUES + 1]; } averaged;
    };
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

/* The top left part of the input that the image takes up. The rest is padding. */
static void part_filled(const model_image *image, int *width, int *height) {
    double aspect = (double)image->width * MODEL_HEIGHT / ((double)image->height * MODEL_WIDTH);
    *width = MODEL_WIDTH, *height = MODEL_HEIGHT;
    if (!MOST_ASPECT) return;
    *width = __builtin_fmax(__builtin_rint(MODEL_WIDTH * __builtin_fmin(aspect / LEAST_ASPECT, 1)), 1);
    *height = __builtin_fmax(__builtin_rint(MODEL_HEIGHT * __builtin_fmin(MOST_ASPECT / aspect, 1)), 1);
}

static void pad(int width, int height, uint8_t *out) {
    for (int y = 0; y < MODEL_HEIGHT; y++)
        for (int i = y < height ? 3 * width : 0; i < ROW_VALUES; i++) out[y * ROW_VALUES + i] = PADDING_GREY;
}

static void choose_axes(const model_image *image, axis *across, axis *down) {
    *across = (axis){0, image->width, 1, MODEL_WIDTH, RESIZING == Squash && image->width > MODEL_WIDTH};
    *down = (axis){0, image->height, 1, MODEL_HEIGHT, RESIZING == Squash && image->height > MODEL_HEIGHT};
    part_filled(image, &across->fitted, &down->fitted);
    for (axis *side = across; RESIZING == SmoothStretch && side; side = side == across ? down : NULL)
        while (side->blocks / 2 >= side->fitted) side->blocks /= 2, side->block *= 2;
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

/* Returns one colour of one pixel. Channels are numbered in the image's own order. */
INLINE int colour_at(const uint8_t *row, int x, int channel, int format, int ground) {
    if (format == MODEL_GREY) return row[x];
    if (format != MODEL_RGBA) return row[3 * x + channel];
    int colour = row[4 * x + channel], alpha = row[4 * x + 3];
    return ground < 0 ? colour : (colour * alpha + ground * (255 - alpha) + 127) / 255;
}

INLINE whole_pixel pixel_at(const uint8_t *row, int x, int width, int format, int ground) {
    if ((format == MODEL_RGB || format == MODEL_BGR) && x + 1 < width) /* the fourth byte exists */
        return __builtin_convertvector(*(const byte_pixel *)(row + 3 * x), whole_pixel);
    return (whole_pixel){colour_at(row, x, 0, format, ground), colour_at(row, x, 1, format, ground), colour_at(row, x, 2, format, ground)};
}

INLINE void sample_row(const model_image *image, int y, int format, int ground, const resize_scratch *scratch, int32_t *out) {
    const uint8_t *row = image->pixels + y * image->stride;
    for (int x = 0, width = image->width; x < MODEL_WIDTH; x++) {
        whole_pixel left = pixel_at(row, scratch->columns[x].start, width, format, ground);
        whole_pixel right = pixel_at(row, scratch->columns[x].ends[1] - 1, width, format, ground);
        whole_pixel mixed = (left * 2048 + (right - left) * scratch->second_weights[x]) >> 4;
        *(whole_pixel *)(out + 3 * x) = format == MODEL_BGR ? (whole_pixel){mixed[2], mixed[1], mixed[0]} : mixed;
    }
}

/* Two taps each way, in OpenCV's fixed point, so that the network sees the very pixels that it was scored on. */
INLINE void sample(const model_image *image, axis down, int format, int ground, resize_scratch *scratch, uint8_t *restrict out) {
    for (int x = 0; x < MODEL_WIDTH; x++) scratch->second_weights[x] = __builtin_rintf(2048 * scratch->columns[x].weights[1]);
    int32_t *upper = scratch->sampled.upper, *lower = scratch->sampled.lower;
    for (int y = 0, in_lower = -1; y < MODEL_HEIGHT; y++, out += ROW_VALUES) {
        span rows = span_of(down, y);
        int32_t *spent = upper;
        if (rows.start == in_lower) upper = lower, lower = spent;
        else sample_row(image, rows.start, format, ground, scratch, upper);
        sample_row(image, in_lower = rows.ends[1] - 1, format, ground, scratch, lower);
        int second = __builtin_rintf(2048 * rows.weights[1]), first = 2048 - second;
        for (int i = 0; i < ROW_VALUES; i++) out[i] = ((first * upper[i] >> 16) + (second * lower[i] >> 16) + 2) >> 2;
    }
}

/* Mixes the old rows that make one new one, for the columns from `left` up to `right`. */
INLINE void mix_rows(const model_image *image, span rows, int left, int right, int format, int ground, float *restrict mixed) {
    int values = 3 * (right - left);
    for (int i = 0; i <= values; i++) mixed[i] = 0;
    for (int run = 0, y = rows.start; run < 3; run++) {
        for (; y < rows.ends[run]; y++) {
            const uint8_t *row = image->pixels + y * image->stride;
            int packed = format == MODEL_RGB || format == MODEL_BGR;
            for (int i = 0; i < values; i++)
                mixed[i] += rows.weights[run] * (packed ? row[3 * left + i] : colour_at(row, left + i / 3, i % 3, format, ground));
        }
    }
}

INLINE real_pixel sum_of(const float *pixels, int count) {
    real_pixel total = *(const real_pixel *)pixels;
    for (int i = 1; i < count; i++) total += *(const real_pixel *)(pixels + 3 * i);
    return total;
}

/* Rows are mixed first, since they lie in whole vectors. A constant `block` lets the compiler unroll the
   loop over columns; 0 means that it is not known. */
INLINE void average(const model_image *image, axis down, int block, int format, int ground, resize_scratch *scratch, uint8_t *out) {
    float *old = scratch->averaged.old, *new = scratch->averaged.new;
    for (int y = 0; y < MODEL_HEIGHT; y++, out += ROW_VALUES) {
        span rows = span_of(down, y);
        for (int x = 0, left = 0, right = 0; x < MODEL_WIDTH; x++) {
            const span *columns = &scratch->columns[x];
            real_pixel total = {0};
            if (block && columns->start >= left && columns->ends[1] <= right)
                total = columns->weights[0] * sum_of(old + 3 * (columns->start - left), block) +
                        columns->weights[1] * sum_of(old + 3 * (columns->ends[1] - block - left), block);
            else for (int run = 0, at = columns->start; run < 3; run++) {
                for (int count; at < columns->ends[run]; at += count) {
                    if (at < left || at >= right)
                        left = at, right = least(at + CHUNK, image->width), mix_rows(image, rows, left, right, format, ground, old);
                    count = least(columns->ends[run], right) - at;
                    total += columns->weights[run] * sum_of(old + 3 * (at - left), count);
                }
            }
            *(real_pixel *)(new + 3 * x) = format == MODEL_BGR ? (real_pixel){total[2], total[1], total[0]} : total;
        }
        for (int i = 0; i < ROW_VALUES; i++) out[i] = least(new[i] + 0.5f, 255);
    }
}

INLINE void resize_from(const model_image *image, int format, int ground, resize_scratch *scratch, uint8_t *out) {
    axis across, down;
    choose_axes(image, &across, &down);
    for (int x = 0; x < MODEL_WIDTH; x++) scratch->columns[x] = span_of(across, x);
    if (!across.averaged && !down.averaged && across.block * down.block == 1) sample(image, down, format, ground, scratch, out);
    else if (RESIZING == SmoothStretch && across.block == 2) average(image, down, 2, format, ground, scratch, out);
    else average(image, down, 0, format, ground, scratch, out);
    pad(across.fitted, down.fitted, out);
}

/* A copy of the loops for each format keeps that choice out of them. */
static void resize(const model_image *image, int ground, resize_scratch *scratch, uint8_t *out) {
    switch (image->format) {
    case MODEL_RGB: resize_from(image, MODEL_RGB, ground, scratch, out); break;
    case MODEL_BGR: resize_from(image, MODEL_BGR, ground, scratch, out); break;
    case MODEL_RGBA: resize_from(image, MODEL_RGBA, ground, scratch, out); break;
    default: resize_from(image, MODEL_GREY, ground, scratch, out);
    }
}
