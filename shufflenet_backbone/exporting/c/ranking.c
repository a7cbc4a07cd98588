/* The likeliest classes, with their softmax probabilities. */

typedef char decode_scratch;

static ptrdiff_t decode(const float *logits, const model_image *image, float threshold, model_result *ranking,
                        size_t capacity, decode_scratch *scratch) {
    int most = capacity < MODEL_MOST_RESULTS ? capacity : MODEL_MOST_RESULTS, count = 0;
    float largest = logits[0], total = 0;
    for (int label = 0; label < MODEL_CLASSES; label++) {
        int at = count;
        for (; at > 0 && logits[label] > logits[ranking[at - 1].label]; at--)
            if (at < most) ranking[at] = ranking[at - 1];
        if (at < most) ranking[at].label = label;
        count = least(count + 1, most);
        largest = logits[label] > largest ? logits[label] : largest;
    }
    for (int label = 0; label < MODEL_CLASSES; label++) total += __builtin_expf(logits[label] - largest);
    for (int at = 0; at < count; at++) ranking[at].score = __builtin_expf(logits[ranking[at].label] - largest) / total;
    return count;
}
