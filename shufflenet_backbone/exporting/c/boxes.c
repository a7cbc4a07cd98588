/* Box decoding and NMS, as shufflenet_runtime.results.AnchoredBoxes does them. */

typedef struct { float score; int anchor, label, cells; const float *codes; } candidate;
typedef struct { candidate heap[MODEL_MOST_CANDIDATES]; } decode_scratch;

static int is_worse(const candidate *a, const candidate *b) {
    return a->score != b->score ? a->score < b->score : a->anchor != b->anchor ? a->anchor > b->anchor : a->label > b->label;
}

/* The worst candidate is at the top of the heap, so that a better one can replace it once the heap is full. */
static void sink(candidate *heap, int count, candidate moving) {
    int at = 0;
    for (int child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && is_worse(&heap[child + 1], &heap[child]);
        if (!is_worse(&heap[child], &moving)) break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

static int offer(candidate *heap, int count, candidate new) {
    if (count == MODEL_MOST_CANDIDATES) {
        if (is_worse(&heap[0], &new)) sink(heap, count, new);
        return count;
    }
    int at = count;
    for (; at > 0 && is_worse(&new, &heap[(at - 1) / 2]); at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = new;
    return count + 1;
}

static float probability(const float *logits, int label, int cells) {
    float own = logits[label * cells], total = MODEL_SOFTMAX ? 0 : 1 + __builtin_expf(-own);
    for (int c = 0; MODEL_SOFTMAX && c <= MODEL_CLASSES; c++) total += __builtin_expf(logits[c * cells] - own);
    return 1 / total;
}

/* Leaves the candidates that pass the threshold in the heap's array, the best first, and returns how many. */
static int find_candidates(const float *outputs, float threshold, candidate *heap) {
    /* A class's probability is at most the sigmoid of its lead over background. */
    float least_lead = __builtin_logf(threshold / (1 - threshold)) - 1e-3f;
    int count = 0;
    for (int level = 0, first = 0; level < MODEL_LEVELS; level++) {
        int cells = model_levels[level].cells, each = model_levels[level].anchors;
        for (int own = 0; own < each; own++) {
            const float *logits = outputs + model_levels[level].scores + own * (MODEL_CLASSES + MODEL_SOFTMAX) * cells;
            const float *codes = outputs + model_levels[level].boxes + own * MODEL_CODE_SIZE * cells;
            for (int label = 0; label < MODEL_CLASSES; label++) {
                for (int cell = 0; cell < cells; cell++) {
                    float background = MODEL_SOFTMAX ? logits[MODEL_CLASSES * cells + cell] : 0;
                    if (!(logits[label * cells + cell] - background > least_lead)) continue;
                    candidate new = {probability(logits + cell, label, cells), first + cell * each + own, label, cells, codes + cell};
                    if (new.score > threshold) count = offer(heap, count, new);
                }
            }
        }
        first += cells * each;
    }
    for (int left = count - 1; left > 0; left--) {
        candidate worst = heap[0];
        sink(heap, left, heap[left]);
        heap[left] = worst;
    }
    return count;
}

static float clamped(float value, float low, float high) { return value > low ? value < high ? value : high : low; }

#ifdef MODEL_BINS
static float expected_bin(const float *logits, int cells) {
    float most = logits[0], total = 0, moment = 0;
    for (int bin = 1; bin < MODEL_BINS; bin++) most = logits[bin * cells] > most ? logits[bin * cells] : most;
    for (int bin = 0; bin < MODEL_BINS; bin++) {
        float odds = __builtin_expf(logits[bin * cells] - most);
        total += odds, moment += bin * odds;
    }
    return moment / total;
}

/* Where a box's low (end 0) or high edge lies along one axis, in anchor sides from the anchor's centre. */
static float reach(const candidate *found, int axis, int end) {
    return (end ? 1 : -1) * expected_bin(found->codes + (2 * end + axis) * MODEL_BINS * found->cells, found->cells);
}
#else
static float reach(const candidate *found, int axis, int end) {
    float shift = found->codes[axis * found->cells] * model_box_stds[axis] + model_box_means[axis];
    float log_scale = found->codes[(axis + 2) * found->cells] * model_box_stds[axis + 2] + model_box_means[axis + 2];
    return shift + (end - 0.5f) * __builtin_expf(clamped(log_scale, -MODEL_LARGEST_LOG_SCALE, MODEL_LARGEST_LOG_SCALE));
}
#endif

/* Writes a candidate's two edges along one axis, in the image's pixels. */
static void place(const candidate *found, int axis, float side, float *low, float *high) {
    const float *anchor = model_anchors[found->anchor];
    float size = anchor[axis + 2] - anchor[axis], input_side = axis ? MODEL_HEIGHT : MODEL_WIDTH;
    *low = clamped((anchor[axis] + size * (0.5f + reach(found, axis, 0))) / input_side, 0, 1) * side;
    *high = clamped((anchor[axis] + size * (0.5f + reach(found, axis, 1))) / input_side, 0, 1) * side;
}

static float overlap(const model_result *a, const model_result *b) {
    float width = clamped(b->x2, a->x1, a->x2) - clamped(b->x1, a->x1, a->x2);
    float shared = width * (clamped(b->y2, a->y1, a->y2) - clamped(b->y1, a->y1, a->y2));
    return shared / ((a->x2 - a->x1) * (a->y2 - a->y1) + (b->x2 - b->x1) * (b->y2 - b->y1) - shared);
}

static ptrdiff_t decode(const float *outputs, const model_image *image, float threshold, model_result *boxes,
                        size_t capacity, decode_scratch *scratch) {
    int count = find_candidates(outputs, threshold, scratch->heap);
    int part_width, part_height;
    part_filled(image, &part_width, &part_height);
    float width = image->width * ((float)MODEL_WIDTH / part_width), height = image->height * ((float)MODEL_HEIGHT / part_height);
    size_t kept = 0;
    for (const candidate *found = scratch->heap; found < scratch->heap + count; found++) {
        if (kept == capacity || kept == MODEL_MOST_IN_A_PASS) break;
        model_result box = {.score = found->score, .label = found->label};
        place(found, 0, width, &box.x1, &box.x2);
        place(found, 1, height, &box.y1, &box.y2);
        int wanted = box.x2 > box.x1 && box.y2 > box.y1;
        for (size_t i = 0; wanted && i < kept; i++)
            wanted = boxes[i].label != box.label || overlap(&boxes[i], &box) <= MODEL_IOU_THRESHOLD;
        if (wanted) boxes[kept++] = box;
    }
    size_t in_image = 0; /* boxes that lie wholly in the padding are dropped */
    for (size_t i = 0; i < kept; i++) {
        model_result box = boxes[i];
        box.x2 = clamped(box.x2, 0, image->width), box.y2 = clamped(box.y2, 0, image->height);
        if (box.x2 > box.x1 && box.y2 > box.y1) boxes[in_image++] = box;
    }
    return in_image;
}
