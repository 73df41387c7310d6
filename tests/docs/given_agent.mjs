async function ask(model, content) {
  const reply = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}`, "content-type": "application/json" },
    body: JSON.stringify({ model, messages: [{ role: "user", content }] }),
  });
  return (await reply.json()).choices[0].message.content;
}

console.log(await ask("gpt-5.4-mini", await ask("gpt-5.4", process.argv[2])));
