/* The work of the entry points, once they have checked the processor.
   A model that takes windows also has `in_windows` and `tiling_scratch`. */
typedef struct {
    pass_memory pass;
#ifdef MODEL_WINDOW_WIDTH
    tiling_scratch tiling;
#endif
} workspace_layout;
_Static_assert(sizeof(workspace_layout) + 63 <= MODEL_WORKSPACE_BYTES, "the workspace is too small");

static workspace_layout *aligned(void *workspace) { return (void *)((char *)workspace + (-(uintptr_t)workspace & 63)); }

static int is_valid(const model_image *image) {
    if (!image || !image->pixels || image->format < MODEL_RGB || image->format > MODEL_GREY) return 0;
    if (least(image->width, image->height) < 1 || image->width > MODEL_LONGEST_SIDE || image->height > MODEL_LONGEST_SIDE) return 0;
    size_t channels = bytes_per_pixel(image);
    return image->stride >= channels * image->width && image->stride <= (size_t)PTRDIFF_MAX / image->height;
}

int model_prepare_unchecked(const model_image *image, uint8_t *pixels, void *workspace) {
    if (!is_valid(image) || !pixels || !workspace) return MODEL_BAD_ARGUMENT;
    resize(image, ground_of(image), &aligned(workspace)->pass.resizing, pixels);
    return 0;
}

ptrdiff_t model_predict_unchecked(const model_image *image, int may_tile, float threshold, model_result *results,
                                  size_t capacity, void *workspace) {
    if (!is_valid(image) || !(threshold >= 0 && threshold <= 1) || !results || !workspace) return MODEL_BAD_ARGUMENT;
    workspace_layout *memory = aligned(workspace);
#ifdef MODEL_WINDOW_WIDTH
    if (may_tile && (image->width > MODEL_WINDOW_WIDTH || image->height > MODEL_WINDOW_HEIGHT)) {
        viewer view = {image, ground_of(image), threshold, &memory->pass};
        return in_windows(&view, results, capacity, &memory->tiling);
    }
#endif
    return one_pass(image, ground_of(image), threshold, results, capacity, &memory->pass);
}
