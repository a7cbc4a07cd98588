/* A $task model, in $precision, for $target. Link with libmodel.a and -lm, or with libmodel.so. */
#ifndef MODEL_H
#define MODEL_H

#include <stddef.h>
#include <stdint.h>

#define MODEL_$task_macro 1
#define MODEL_WIDTH $width
#define MODEL_HEIGHT $height
#define MODEL_CLASSES $class_count
#define MODEL_OUTPUTS $output_count
#define MODEL_WORKSPACE_BYTES $workspace_bytes
#define MODEL_LONGEST_SIDE 1000000
$window
#if MODEL_CLASSES
static const char *const model_class_names[MODEL_CLASSES] = {$class_names};
#endif

typedef enum { MODEL_RGB, MODEL_BGR, MODEL_RGBA, MODEL_GREY } model_format;
enum { MODEL_BAD_ARGUMENT = -1, MODEL_NO_ROOM = -2, MODEL_UNSUPPORTED = -3 };

typedef struct {
    const uint8_t *pixels;
    int width, height; /* from 1 to MODEL_LONGEST_SIDE */
    size_t stride;     /* bytes from the start of a row to that of the next */
    int format;        /* a model_format */
} model_image;

typedef $output_type model_output;

$declarations

#ifdef __cplusplus
extern "C" {
#endif

/* Whether this processor can run the model. If not, the other functions return MODEL_UNSUPPORTED. */
int model_supported(void);

/* Each of these runs on the calling thread and allocates nothing. Each caller gives its own workspace,
   of MODEL_WORKSPACE_BYTES, which need not be cleared. */

/* Writes the image's results, at most the `capacity` best, and returns how many; or a negative error.
   `threshold`, from 0 to 1, is the score that a box must pass. Other results have none. */
ptrdiff_t model_predict(const model_image *image, float threshold, model_result *results, size_t capacity,
                        void *workspace);

/* The same, but in one pass even if the model was trained on windows. */
ptrdiff_t model_predict_untiled(const model_image *image, float threshold, model_result *results, size_t capacity,
                                void *workspace);

/* The first step of model_predict: fits the image to MODEL_HEIGHT rows of MODEL_WIDTH RGB triples.
   Returns 0, or a negative error. */
int model_prepare(const model_image *image, uint8_t *pixels, void *workspace);

/* The second step: runs the network alone, which is quickest if the workspace is aligned to 64 bytes.
   Returns 0, or a negative error. */
int model_run(const uint8_t *pixels, model_output outputs[MODEL_OUTPUTS], void *workspace);

#ifdef __cplusplus
}
#endif

#endif
