"""Hugging Face's Trainer fine-tunes MiniLM as a classifier. Run it once with a network, to fetch the model."""

import random

import transformers

NAME = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
model = transformers.AutoModelForSequenceClassification.from_pretrained(NAME)
words, draw = sorted(word for word in tokenizer.vocab if word.isalpha()), random.Random(0)
texts = [" ".join(draw.choices(words, k=draw.randint(10, 40))) for _ in range(2000)]
rows = [{**tokenizer(text), "label": len(text) % 2} for text in texts]
arguments = transformers.TrainingArguments("out", per_device_train_batch_size=8, save_steps=500)
transformers.Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer).train()
