#include "chat/handoff/text/cues.h"

#include <array>
#include <bit>
#include <ranges>
#include <unordered_map>
#include <vector>

#include "chat/handoff/text/words.h"

namespace tacit::handoff {
namespace {

struct Phrases {
  Cue cue;
  std::string_view list;  // parted by commas; only their words count
};

// English; German, Dutch and Swedish; French, Spanish, Portuguese and Italian; Polish, Russian and
// Ukrainian; Turkish, Indonesian, Vietnamese, Arabic and Hindi; Chinese, Japanese and Korean.
// Rules have a few more.
constexpr std::array<Phrases, 20> kPhrases = {{
    {Cue::kRule,
     "never, always, must, mustn't, don't, dont, do not, only, avoid, make sure, be sure, ensure, "
     "from now on, going forward, at most, at least, no more than, not allowed, forbidden, rule, "
     "rules, required, requirement, constraint, off limits, under no, ask me, ask before, without "
     "asking, remember, important, prefer, stick to, stick with, keep, has to, have to, needs to, "
     "shouldn't, should not, may not, can't, cannot, no new, whenever, every time, unless, "
     "hands off, untouched, alone, stay, stays, stop, from here on, off the table, "
     "hate, hates, dislike, dislikes, do without, "
     "nie, niemals, immer, muss, müssen, musst, darf, darfst, dürfen, kein, keine, keinen, "
     "keinesfalls, nur, bitte nicht, ab jetzt, höchstens, mindestens, regel, wichtig, verboten, "
     "hasse, nooit, altijd, moet, moeten, geen, mag niet, aldrig, alltid, måste, får inte, inga, "
     "jamais, toujours, doit, doivent, dois, faut, interdit, uniquement, seulement, aucun, aucune, "
     "désormais, règle, évite, surtout pas, pas de, ne touche, déteste, "
     "nunca, jamás, siempre, debe, deben, debes, prohibido, solo, sólo, evita, regla, ningún, "
     "ninguna, no uses, no toques, no hagas, tiene que, a partir de ahora, nada de, "
     "sempre, deve, devem, proibido, apenas, somente, evite, regra, não use, não pode, tem que, "
     "mai, devi, devono, vietato, soltanto, regola, non usare, non toccare, "
     "odio, odeio, nenhum, nenhuma, nessun, nessuna, nessuno, "
     "nigdy, zawsze, musi, muszą, nie wolno, tylko, żadnych, żadnego, żadnej, nienawidzę, "
     "ненавижу, жодних, hiçbir, sakın, nefret, "
     "никогда, всегда, нельзя, должен, должна, должно, должны, только, обязательно, запрещено, "
     "правило, никаких, не трогай, не используй, не надо, ни в коем, важно, ніколи, завжди, "
     "тільки, не можна, asla, her zaman, sadece, mutlaka, yasak, jangan, selalu, harus, hanya, "
     "không được, luôn, phải, đừng, أبدا, أبداً, دائما, دائماً, يجب, ممنوع, فقط, कभी, हमेशा, मत, "
     "älä, aina, koskaan, nikdy, vždy, aldri, altid, niciodată, întotdeauna, soha, mindig, ποτέ, "
     "πάντα, μην, אסור, תמיד, هرگز, همیشه, ห้าม, ต้อง, "
     "不要, 不能, 不得, 不许, 不准, 禁止, 必须, 必須, 务必, 一定, 始终, 永远, 千万, 只能, 只用, "
     "别动, 别改, "
     "别用, 记住, 一律, 规则, 以后, 絶対, 必ず, 常に, ないで, いけない, いけません, ないこと, "
     "厳守, だけ, "
     "のみ, ルール, 절대, 항상, 반드시, 금지, 지 마, 지 말, 안 돼, 안 됩, 해야"},
    {Cue::kIdiom,
     "never mind, don't know, don't worry, don't think, don't understand, don't see, don't get, "
     "don't remember, can't wait, can't believe, can't see, can't find, it's always, as always, "
     "i never knew, keep going, keep forgetting, keine ahnung, kein problem, pas de souci"},
    {Cue::kWish,
     "please, should, use, want, need, would like, i'd like, i'd rather, no, not, without, leave, "
     "every, each, deadline, budget, limit, bitte, soll, sollen, nicht, möchte, niet, inte, veux, "
     "voudrais, pas, sans, quiero, por favor, sin, sem, ohne, без, senza, quero, não, non, voglio, "
     "proszę, пожалуйста, "
     "нужно, не, lütfen, 请, 需要, 希望, 要求, ください, たい, 주세요"},
    {Cue::kCorrection,
     "correction, i was wrong, i meant, my mistake, my bad, i misspoke, i misread, typo, scratch "
     "that, scrap that, strike that, was wrong, got that wrong, the wrong, that's wrong, is wrong, "
     "ruled out, rules out, "
     "not the cause, wasn't the, red herring, disregard, change of plan, changed my mind, "
     "korrektur, mein fehler, geirrt, vertan, ich meinte, falsch, ausgeschlossen, correctie, "
     "rättelse, trompé, trompée, je voulais dire, rectification, rectificatif, écarté, écartée, "
     "corrección, corrijo, me equivoqué, quise decir, descartado, descartada, correção, "
     "me enganei, errei, correzione, sbagliato, poprawka, pomyłka, поправка, ошибся, ошиблась, "
     "перепутал, перепутала, исправление, помилився, düzeltme, yanlış, koreksi, đính chính, تصحيح, "
     "गलती, 更正, 纠正, 说错, 记错, 搞错, 写错, 弄错, 排除, 訂正, 間違, 誤り, 정정, 잘못"},
    {Cue::kChange,
     "actually, instead, sorry, oops, rather, no longer, any more, anymore, after all, changed, "
     "change that, make that, make it, moved, turns out, is now, are now, on second thought, "
     "oh wait, no wait, wait no, switch to, quick update, forget that, forget what, forget about, "
     "ignore that, ignore what, ignore my, "
     "doch, statt, stattdessen, sondern, eigentlich, entschuldigung, verschoben, geändert, "
     "nicht mehr, eigenlijk, in plaats, istället, en fait, finalement, plutôt, au lieu, pardon, "
     "désolé, désolée, en realidad, perdón, perdona, en vez, en lugar, al final, ya no, sino, "
     "cambio, na verdade, desculpa, desculpe, em vez, afinal, anzi, invece, scusa, in realtà, "
     "jednak, zamiast, przepraszam, на самом деле, вместо, извини, стоп, а не, точнее, перенесли, "
     "замість, aslında, yerine, değil, maaf, ternyata, xin lỗi, thay vì, بدلا, آسف, "
     "其实, 改成, 改为, 改到, 换成, 不是, 不对, 抱歉, やっぱり, やはり, ではなく, じゃなく, 変更, "
     "すみません, "
     "ごめん, 아니라, 대신, 사실, 변경, 죄송"},
    {Cue::kNot, "not, than, nicht, niet, inte, pas, no, não, non, nie, не, bukan, ليس, وليس, 而非"},
    {Cue::kDecision,
     "decided, decision, go with, going with, chose, chosen, settled on, agreed, we'll "
     "use, "
     "i'll use, let's use, opted, switched to, i would, i suggest, i'd go, my advice, ich würde, "
     "je propose, je conseille, me quedo con, sugiero, я бы, советую, 建议, おすすめ, picked, "
     "recommend, rejected, root cause, the cause, caused by, "
     "the culprit, the bug is, the problem is, the fix, turned out, confirmed, conclusion, "
     "entschieden, entscheidung, wir nehmen, ursache, empfehle, besloten, oorzaak, beslut, "
     "décidé, décision, on part sur, choisi, retenu, la cause, recommande, decidido, decidimos, "
     "decisión, elegimos, vamos con, la causa, recomiendo, decisão, a causa, deciso, decyzja, "
     "przyczyna, решили, решено, решение, выбираем, берём, причина, рекомендую, karar, "
     "决定, 采用, 选用, 原因, 根因, 结论, 決定, 採用, 結論, にします, にしましょう, 결정, "
     "원인, 결론"},
    {Cue::kGuess,
     "probably, maybe, perhaps, might, likely, possibly, i suspect, suspect, my guess, i guess, "
     "i think, could be, may be, seems, hypothesis, presumably, my bet, "
     "vermutlich, wahrscheinlich, vielleicht, vermute, könnte, misschien, waarschijnlijk, kanske, "
     "peut-être, probablement, sans doute, soupçonne, pourrait, quizá, quizás, tal vez, "
     "probablemente, sospecho, podría, talvez, provavelmente, forse, probabilmente, "
     "prawdopodobnie, возможно, вероятно, наверное, похоже, скорее всего, подозреваю, belki, "
     "mungkin, có lẽ, ربما, शायद, 可能是, 也许, 大概, 怀疑, 估计, 猜, かもしれ, おそらく, たぶん, "
     "可能性, "
     "아마, 것 같"},
    {Cue::kOpen,
     "next, todo, to do, remaining, remains, still, not yet, haven't, pending, left to, "
     "outstanding, waiting, blocked, follow up, als nächstes, offen, noch nicht, fehlt, ensuite, "
     "reste, prochaine, pas encore, pendiente, falta, siguiente, pendente, prossimo, осталось, "
     "дальше, ещё не, следующий, 下一步, 接下来, 还没, 还需, 尚未, 待办, 次は, 次に, 残り, まだ, "
     "다음, 아직"},
    {Cue::kCourtesy,
     "thanks, thank you, thx, cheers, hello, hi, hey, good morning, good night, bye, ok, okay, "
     "yes, yeah, yep, sure, cool, nice, great, perfect, awesome, got it, sounds good, looks good, "
     "no problem, no worries, no idea, no rush, "
     "go on, go ahead, continue, carry on, keep going, danke, hallo, super, weiter, bedankt, tack, "
     "merci, bonjour, salut, d'accord, parfait, gracias, hola, vale, genial, obrigado, obrigada, "
     "olá, grazie, ciao, dzięki, спасибо, привет, хорошо, отлично, дякую, teşekkürler, terima "
     "kasih, cảm ơn, شكرا, धन्यवाद, 谢谢, 你好, 好的, 继续, ありがとう, こんにちは, 了解, 감사, "
     "안녕"},
    {Cue::kSmallTalk,
     "lol, haha, brb, how are you, weather, raining, coffee, lunch, weekend, joke, wetter, kaffee, "
     "mittagessen, météo, café, jaja, погода, кофе, 哈哈, 天气, 午饭, 天気, 날씨"},
    {Cue::kError,
     "error, errors, err, failed, fail, fails, failure, failures, failing, fatal, panic, panicked, "
     "exception, traceback, segmentation fault, aborted, killed, timed out, refused, denied, "
     "rejected, unable to, could not, cannot, invalid, undefined reference, conflict, "
     "unauthorized, forbidden, out of memory, oomkilled, crashloopbackoff, success false, ok "
     "false, "
     "fehler, fehlgeschlagen, erreur, échec, falló, fallo, erro, falha, falhou, errore, błąd, "
     "ошибка, сбой, не удалось, помилка, hata, 错误, 失败, 异常, 錯誤, 失敗, エラー, 오류, 실패"},
    {Cue::kRefusal,
     "no such file, not found, does not exist, permission denied, tool call failed, "
     "tool use error, nicht gefunden, introuvable, no encontrado, не найден, 不存在, "
     "見つかりません"},
    {Cue::kWarning,
     "warn, warning, deprecated, critical, expired, expires, exceeded, mismatch, missing, "
     "expected, warnung, avertissement, advertencia, aviso, предупреждение, 警告, 경고"},
    {Cue::kSuccess, "passed, pass, ok, success, successful, successfully, succeeded, 成功"},
    {Cue::kExitCode,
     "exit code, exitcode, exit status, exited with, exited with code, exited with status, "
     "returncode, return code, rc, 退出码, 終了コード, код возврата"},
    {Cue::kExit, "exit"},
    {Cue::kHttpStatus, "status, status code, statuscode, http, http/1.1, http/2"},
    {Cue::kReading,
     "read, view, open, cat, head, tail, less, grep, rg, search, find, glob, list, ls, log, logs, "
     "journalctl, dmesg, show, diff"},
    {Cue::kWriting,
     "write, edit, multiedit, create, patch, replace, insert, append, save, delete, remove, move, "
     "rename, update"},
}};

Key extend_phrase(Key phrase, Key word) {
  return std::rotl(phrase, 7) * 3 + word;
}

// The cues of each phrase, and none for each beginning of one.
const std::unordered_map<Key, uint32_t>& phrase_table() {
  static const std::unordered_map<Key, uint32_t> table = [] {
    std::unordered_map<Key, uint32_t> all;
    for (const Phrases& phrases : kPhrases) {
      for (const auto phrase : std::views::split(phrases.list, ',')) {
        Key key = 0;
        for_each_word({phrase.begin(), phrase.end()}, [&](std::string_view word) {
          key = extend_phrase(key, key_of(word));
          all.try_emplace(key, 0);
        });
        all[key] |= 1U << static_cast<int>(phrases.cue);
      }
    }
    return all;
  }();
  return table;
}

}  // namespace

void for_each_cue(std::string_view text, FunctionRef<void(Cue, std::string_view)> visit) {
  struct Begun {
    Key key;
    std::string_view::iterator start;
  };
  const auto& table = phrase_table();
  std::vector<Begun> begun;
  for_each_word(text, [&](std::string_view word) {
    begun.push_back({0, word.begin()});
    const Key word_key = key_of(word);
    size_t kept = 0;
    for (Begun phrase : begun) {
      phrase.key = extend_phrase(phrase.key, word_key);
      const auto found = table.find(phrase.key);
      if (found == table.end()) continue;
      begun[kept++] = phrase;
      for (uint32_t bits = found->second; bits != 0; bits &= bits - 1) {
        visit(static_cast<Cue>(std::countr_zero(bits)), {phrase.start, word.end()});
      }
    }
    begun.resize(kept);
  });
}

Cues::Cues(std::string_view text) {
  int rules = 0;
  for_each_cue(text, [&](Cue cue, std::string_view) {
    rules += cue == Cue::kRule ? 1 : cue == Cue::kIdiom ? -1 : 0;
    if (cue != Cue::kRule) bits_ |= 1U << static_cast<int>(cue);
  });
  if (rules > 0) bits_ |= 1U << static_cast<int>(Cue::kRule);
}

}  // namespace tacit::handoff
