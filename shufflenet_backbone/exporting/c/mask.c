/* Each of the image's pixels takes the label under its centre. */

typedef char decode_scratch;

static ptrdiff_t decode(const uint8_t *labels, const model_image *image, float threshold, model_result *mask,
                        size_t capacity, decode_scratch *scratch) {
    int64_t width = image->width, height = image->height;
    if (capacity < (uint64_t)(width * height)) return MODEL_NO_ROOM;
    for (int64_t y = 0; y < height; y++, mask += width) {
        const uint8_t *row = labels + (2 * y + 1) * MODEL_HEIGHT / (2 * height) * MODEL_WIDTH;
        for (int64_t x = 0, past = MODEL_WIDTH; x < width; x++, past += 2 * MODEL_WIDTH) { /* adds, to avoid a division */
            for (; past >= 2 * width; past -= 2 * width) row++;
            mask[x] = *row;
        }
    }
    return width * height;
}
