/* Overlapping windows that cover an image, as shufflenet_runtime.tiles.windows has them. */
typedef struct { int edges[4]; } window; /* x1, y1, x2, y2 */
typedef struct { const model_image *image; int ground; float threshold; pass_memory *memory; } viewer;

/* One less than the number of windows along a side. */
static int steps_along(int side, int size) {
    int travel = side > size ? side - size : 0, longest_step = size * (1 - OVERLAP);
    return (travel + longest_step - 1) / longest_step;
}

static window window_at(const model_image *image, const int size[2], int column, int row) {
    window found;
    for (int axis = 0; axis < 2; axis++) {
        int side = axis ? image->height : image->width, steps = steps_along(side, size[axis]);
        found.edges[axis] = steps ? (int64_t)(axis ? row : column) * (side - size[axis]) / steps : 0;
        found.edges[axis + 2] = least(found.edges[axis] + size[axis], side);
    }
    return found;
}

/* The results for a window, in its own pixels. */
static ptrdiff_t look(const viewer *view, window where, model_result *results, size_t capacity) {
    model_image part = *view->image;
    part.pixels += where.edges[1] * part.stride + (size_t)where.edges[0] * bytes_per_pixel(&part);
    part.width = where.edges[2] - where.edges[0];
    part.height = where.edges[3] - where.edges[1];
    return one_pass(&part, view->ground, view->threshold, results, capacity, view->memory);
}
