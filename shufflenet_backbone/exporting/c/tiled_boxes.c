/* Joining the boxes of overlapping windows. shufflenet_runtime.tiles.boxes explains the steps, under the same names. */
typedef struct { float edges[4]; } rectangle;
typedef struct {
    rectangle box, seen;
    float score;
    int label;
    uint8_t cut; /* a bit for each edge */
    uint8_t whole, large, paired, explained, added;
} object;
typedef struct {
    object objects[MOST_OBJECTS];
    model_result found[MODEL_MOST_IN_A_PASS];
} tiling_scratch;

static int is_further_out(const rectangle *a, const rectangle *b, int edge) {
    return edge < 2 ? a->edges[edge] < b->edges[edge] : a->edges[edge] > b->edges[edge];
}

static rectangle within(rectangle a, rectangle b) {
    for (int edge = 0; edge < 4; edge++)
        if (is_further_out(&a, &b, edge)) a.edges[edge] = b.edges[edge];
    return a;
}

static rectangle around(rectangle a, rectangle b) {
    for (int edge = 0; edge < 4; edge++)
        if (is_further_out(&b, &a, edge)) a.edges[edge] = b.edges[edge];
    return a;
}

static double side_of(rectangle a, int axis) {
    return a.edges[axis + 2] > a.edges[axis] ? (double)a.edges[axis + 2] - a.edges[axis] : 0;
}

static double area_of(rectangle a) { return side_of(a, 0) * side_of(a, 1); }

static double iou(rectangle a, rectangle b) {
    double common = area_of(within(a, b));
    return common ? common / (area_of(a) + area_of(b) - common) : 0;
}

static rectangle rectangle_of(window where) {
    return (rectangle){{where.edges[0], where.edges[1], where.edges[2], where.edges[3]}};
}

static int is_doubtful(const object *each) { return each->large || !each->whole; }

static object object_of(model_result found, window where, const model_image *image, const int size[2]) {
    const int outermost[4] = {0, 0, image->width, image->height};
    float left = where.edges[0], top = where.edges[1];
    object new = {{{found.x1 + left, found.y1 + top, found.x2 + left, found.y2 + top}}, rectangle_of(where), found.score, found.label};
    for (int edge = 0; edge < 4; edge++) {
        if (where.edges[edge] == outermost[edge]) continue;
        if (__builtin_fabs(new.box.edges[edge] - where.edges[edge]) <= AT_THE_EDGE * size[edge % 2]) new.cut |= 1 << edge;
        new.large = area_of(new.box) > FILLS_ITS_WINDOW * size[0] * size[1];
    }
    new.whole = !new.cut;
    return new;
}

static object *partner_of(const object *new, object *first, object *end) {
    object *best = NULL;
    double best_merit = 0;
    for (object *earlier = first; earlier < end; earlier++) {
        if (earlier->label != new->label || earlier->paired) continue;
        rectangle shared = within(new->seen, earlier->seen);
        double overlap = iou(within(new->box, shared), within(earlier->box, shared));
        double merit = overlap * ((double)new->score + earlier->score);
        if (overlap > SAME_OBJECT && merit > best_merit) best = earlier, best_merit = merit;
    }
    return best;
}

static int goes_further(const object *rival, const object *view) {
    for (int edge = 0; edge < 4; edge++)
        if (is_further_out(&rival->box, &view->seen, edge)) return 1;
    return 0;
}

static int shows_all(const object *view, const object *rival) {
    int is_outranked = view->score < NEARLY_AS_SURE * rival->score, outranks = rival->score < NEARLY_AS_SURE * view->score;
    return view->whole && (outranks || !(goes_further(rival, view) || is_outranked));
}

static void merge(object *kept, const object *other) {
    double own_weight = kept->score * shows_all(kept, other), other_weight = other->score * shows_all(other, kept);
    kept->whole = own_weight + other_weight > 0;
    for (int edge = 0; edge < 4; edge++) {
        float *own = &kept->box.edges[edge];
        if (kept->whole) {
            *own = (own_weight * *own + other_weight * other->box.edges[edge]) / (own_weight + other_weight);
            kept->cut = 0;
        } else if (is_further_out(&other->box, &kept->box, edge)) {
            *own = other->box.edges[edge];
            kept->cut = (kept->cut & ~(1 << edge)) | (other->cut & 1 << edge);
        }
    }
    kept->large |= other->large;
    kept->seen = around(kept->seen, other->seen);
    kept->score = other->score > kept->score ? other->score : kept->score;
}

static int shows_a_doubtful_one(window where, const object *first, const object *end) {
    for (const object *each = first; each < end; each++)
        if (is_doubtful(each) && area_of(within(each->box, rectangle_of(where)))) return 1;
    return 0;
}

/* Runs the windows of this size, and stores their objects from `first` on. Returns their end, or NULL if they do not
   fit. If objects are stored before `first`, only the windows that show a doubtful one of those are run. */
static object *search(const viewer *view, const int size[2], object *first, tiling_scratch *scratch) {
    object *end = first;
    for (int row = 0; row <= steps_along(view->image->height, size[1]); row++) {
        for (int column = 0; column <= steps_along(view->image->width, size[0]); column++) {
            window where = window_at(view->image, size, column, row);
            if (first > scratch->objects && !shows_a_doubtful_one(where, scratch->objects, first)) continue;
            ptrdiff_t count = look(view, where, scratch->found, MODEL_MOST_IN_A_PASS);
            object *earlier_end = end;
            for (object *each = first; each < earlier_end; each++) each->paired = 0;
            for (ptrdiff_t at = 0; at < count; at++) {
                object new = object_of(scratch->found[at], where, view->image, size);
                object *partner = partner_of(&new, first, earlier_end);
                if (partner) merge(partner, &new), partner->paired = 1;
                else if (end < scratch->objects + MOST_OBJECTS) *end++ = new;
                else return NULL;
            }
        }
    }
    return end;
}

static object *without_slivers(object *first, object *end, const int size[2]) {
    object *kept = first;
    for (object *each = first; each < end; each++) {
        int is_sliver = 0;
        for (int edge = 0; edge < 4; edge++)
            is_sliver |= (each->cut >> edge & 1) && side_of(each->box, edge % 2) < OVERLAP * size[edge % 2] / 2;
        if (!is_sliver) *kept++ = *each;
    }
    return kept;
}

/* The objects run from `first` to `found`, and the wider windows' from there to `end`. Returns the new end. */
static object *explained_by(object *first, object *found, object *end) {
    for (object *wide = found; wide < end; wide++) {
        int explains = 0, confirms = 0;
        for (object *each = first; each < found; each++) {
            if (each->label != wide->label) continue;
            int is_repeat = iou(each->box, wide->box) > SAME_OBJECT, doubtful = is_doubtful(each);
            int is_held = area_of(within(each->box, wide->box)) > HELD * area_of(each->box);
            if (doubtful && (is_repeat || is_held) && wide->score > NEARLY_AS_SURE * each->score)
                each->explained = explains = 1;
            int is_complete = each->whole || (!each->cut && iou(each->box, wide->box) > PIECED_TOGETHER);
            if (is_repeat && is_complete && each->score > NEARLY_AS_SURE * wide->score && (wide->whole || !doubtful))
                each->whole = confirms = 1, each->large = 0;
        }
        wide->added = explains && !confirms;
    }
    object *kept = first;
    for (object *each = first; each < end; each++) {
        int stays = each < found ? !(each->explained && is_doubtful(each)) : each->added;
        each->explained = 0;
        if (stays) *kept++ = *each;
    }
    return kept;
}

static size_t write_best(object *first, object *end, model_result *boxes, size_t capacity) {
    for (size_t count = 0; count < capacity; count++) {
        object *best = NULL;
        for (object *each = first; each < end; each++)
            if (!each->large && !each->cut && each->score >= 0 && (!best || each->score > best->score)) best = each;
        if (!best) return count;
        const float *edges = best->box.edges;
        boxes[count] = (model_result){edges[0], edges[1], edges[2], edges[3], best->score, best->label};
        best->score = -1; /* so that it is not written again */
    }
    return capacity;
}

static ptrdiff_t in_windows(const viewer *view, model_result *boxes, size_t capacity, tiling_scratch *scratch) {
    int size[2] = {MODEL_WINDOW_WIDTH, MODEL_WINDOW_HEIGHT};
    object *first = scratch->objects, *end = search(view, size, first, scratch);
    if (!end) return MODEL_NO_ROOM;
    end = without_slivers(first, end, size);
    while (end > first && (size[0] < view->image->width || size[1] < view->image->height)) {
        size[0] *= 2, size[1] *= 2;
        object *found = end;
        if (!(end = search(view, size, found, scratch))) return MODEL_NO_ROOM;
        end = explained_by(first, found, end);
    }
    return write_best(first, end, boxes, capacity);
}
