/* From pixels to results, once the processor is known to suit. The decoder's file gives `decode` and `decode_scratch`. */

typedef struct {
    resize_scratch resizing;
    _Alignas(64) uint8_t pixels[MODEL_HEIGHT * ROW_VALUES];
    _Alignas(64) model_output outputs[MODEL_OUTPUTS];
    decode_scratch decoding;
    _Alignas(64) char arena[ARENA_BYTES];
} workspace_layout;

_Static_assert(sizeof(workspace_layout) + 63 <= MODEL_WORKSPACE_BYTES, "the workspace is too small");

static workspace_layout *aligned(void *workspace) { return (void *)((char *)workspace + (-(uintptr_t)workspace & 63)); }

static int is_valid(const model_image *image) {
    if (!image || !image->pixels || image->format < MODEL_RGB || image->format > MODEL_GREY) return 0;
    if (least(image->width, image->height) < 1 || image->width > MODEL_LONGEST_SIDE || image->height > MODEL_LONGEST_SIDE) return 0;
    size_t channels = image->format == MODEL_GREY ? 1 : image->format == MODEL_RGBA ? 4 : 3;
    return image->stride >= channels * image->width && image->stride <= (size_t)PTRDIFF_MAX / image->height;
}

int model_prepare_unchecked(const model_image *image, uint8_t *pixels, void *workspace) {
    if (!is_valid(image) || !pixels || !workspace) return MODEL_BAD_ARGUMENT;
    resize(image, &aligned(workspace)->resizing, pixels);
    return 0;
}

ptrdiff_t model_predict_unchecked(const model_image *image, float threshold, model_result *results, size_t capacity, void *workspace) {
    if (!is_valid(image) || !(threshold >= 0 && threshold <= 1) || !results || !workspace) return MODEL_BAD_ARGUMENT;
    workspace_layout *memory = aligned(workspace);
    resize(image, &memory->resizing, memory->pixels);
    model_run(memory->pixels, memory->outputs, memory->arena);
    return decode(memory->outputs, image, threshold, results, capacity, &memory->decoding);
}
