/* The embedding, scaled to a length of 1. */

typedef char decode_scratch;

static ptrdiff_t decode(const float *raw, const model_image *image, float threshold, model_result *vector,
                        size_t capacity, decode_scratch *scratch) {
    if (capacity < MODEL_MOST_RESULTS) return MODEL_NO_ROOM;
    float squares = 1e-24f;
    for (int at = 0; at < MODEL_MOST_RESULTS; at++) squares += raw[at] * raw[at];
    for (int at = 0; at < MODEL_MOST_RESULTS; at++) vector[at] = raw[at] / __builtin_sqrtf(squares);
    return MODEL_MOST_RESULTS;
}
