/* Blending the masks of overlapping windows. shufflenet_runtime.tiles.masks explains the steps. */
typedef struct {
    uint8_t found[MODEL_WINDOW_WIDTH * MODEL_WINDOW_HEIGHT];
    uint8_t earlier[MODEL_WINDOW_WIDTH * MODEL_WINDOW_HEIGHT];
} tiling_scratch;

static int inside(int place, int side) { return place < 0 ? 0 : least(place, side - 1); }

static int votes(const uint8_t *labels, int width, int height, int x, int y) {
    int spacing = least(MODEL_WINDOW_WIDTH, MODEL_WINDOW_HEIGHT) / VOTERS_APART, count = 0;
    spacing = spacing ? spacing : 1;
    for (int down = -VOTERS; down <= VOTERS; down++) {
        const uint8_t *row = labels + inside(y + down * spacing, height) * width;
        for (int across = -VOTERS; across <= VOTERS; across++)
            count += row[inside(x + across * spacing, width)] == labels[y * width + x];
    }
    return count;
}

static double weight_at(int place, int shared) { return place < shared ? (place + 0.5) / shared : 1; }

/* `mask` points at the window's corner. Earlier windows covered its first `shared_width` columns and `shared_height` rows. */
static void blend(uint8_t *mask, size_t stride, int width, int height, int shared_width, int shared_height,
                  tiling_scratch *scratch) {
    const uint8_t *found = scratch->found;
    uint8_t *earlier = scratch->earlier;
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++)
            earlier[y * width + x] = x < shared_width || y < shared_height ? mask[y * stride + x] : found[y * width + x];
    for (int y = 0; y < height; y++) {
        for (int x = 0; x < width; x++) {
            uint8_t label = earlier[y * width + x];
            if (label != found[y * width + x]) {
                double weight = weight_at(y, shared_height) * weight_at(x, shared_width);
                if (weight * votes(found, width, height, x, y) > (1 - weight) * votes(earlier, width, height, x, y))
                    label = found[y * width + x];
            }
            mask[y * stride + x] = label;
        }
    }
}

static ptrdiff_t in_windows(const viewer *view, model_result *mask, size_t capacity, tiling_scratch *scratch) {
    const model_image *image = view->image;
    const int size[2] = {MODEL_WINDOW_WIDTH, MODEL_WINDOW_HEIGHT};
    if (capacity < (uint64_t)image->width * image->height) return MODEL_NO_ROOM;
    for (int row = 0; row <= steps_along(image->height, size[1]); row++) {
        for (int column = 0; column <= steps_along(image->width, size[0]); column++) {
            window where = window_at(image, size, column, row);
            int left = where.edges[0], top = where.edges[1];
            int shared_width = column ? window_at(image, size, column - 1, row).edges[2] - left : 0;
            int shared_height = row ? window_at(image, size, column, row - 1).edges[3] - top : 0;
            look(view, where, scratch->found, sizeof scratch->found);
            blend(mask + (size_t)top * image->width + left, image->width, where.edges[2] - left, where.edges[3] - top,
                  shared_width, shared_height, scratch);
        }
    }
    return (ptrdiff_t)image->width * image->height;
}
