"""How the papers write the name of each score."""

import re

_WORDS = {"map": "mAP", "mpca": "mPCA", "mauc": "mAUC", "iou": "at IoU"}
_WHOLE = {"rouge_l": "ROUGE-L", "cider_d": "CIDEr-D", "acc_temp": "ACC_temp", "f1_temp": "F1_temp"}
_WHOLE |= {"fense_no_penalty": "FENSE (no penalty)", "d_prime": "d-prime"}


def title(key: str) -> str:
    """`bleu_4` is "BLEU-4", and `map_iou_0.5` is "mAP at IoU 0.5"."""
    words = re.sub(r"^(bleu|top|psds) ", r"\1-", " ".join(_WORDS.get(word, word) for word in key.split("_")))
    return _WHOLE.get(key) or re.sub(r"\b(bleu|psds|meteor|spice|aer|f1)\b", lambda w: w[0].upper(), words)
