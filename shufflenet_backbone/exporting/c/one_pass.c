/* From pixels to results in one pass of the network. The decoder's file gives `decode` and `decode_scratch`. */
typedef struct {
    resize_scratch resizing;
    _Alignas(64) uint8_t pixels[MODEL_HEIGHT * ROW_VALUES];
    _Alignas(64) model_output outputs[MODEL_OUTPUTS];
    decode_scratch decoding;
    _Alignas(64) char arena[ARENA_BYTES];
} pass_memory;

static int bytes_per_pixel(const model_image *image) {
    return image->format == MODEL_GREY ? 1 : image->format == MODEL_RGBA ? 4 : 3;
}

static ptrdiff_t one_pass(const model_image *image, int ground, float threshold, model_result *results, size_t capacity,
                          pass_memory *memory) {
    resize(image, ground, &memory->resizing, memory->pixels);
    model_run(memory->pixels, memory->outputs, memory->arena);
    return decode(memory->outputs, image, threshold, results, capacity, &memory->decoding);
}
